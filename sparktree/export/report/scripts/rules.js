// Draws the rule table from the columns that rule_data.py encodes, one page of rows at a time.

const RULE_PAGE_SIZE = 15;
const MAX_UNPAGED_TREE_RULES = 30;
const PRINTED_RULES = 200;

// Returns the heading row of the groups of `columns`, in a list that is empty if no column has a group.
function createGroupHeadings(columns) {
  const headings = [];
  columns.forEach(({ group }, index) => {
    if (index && group === columns[index - 1].group) headings.at(-1).colSpan++;
    else headings.push(group ? createElement("th", "", group) : createElement("td"));
  });
  return headings.length > 1 ? [createElement("tr", "groups", ...headings)] : [];
}

// Draws the rule table, and returns its view, as navigation.js describes.
function createRuleView() {
  const [table, searchBox] = [getById("rule-table"), getById("search")];
  const [ruleCount, nodeNumbers] = [rules.id.length, new Set(tree?.number)];
  const defaultIndex = !tree && ruleCount > 1 ? ruleCount - 1 : -1;
  // A small rule set is shown in full, so that its default rule is visible.
  const pageSize = ruleCount <= (tree ? MAX_UNPAGED_TREE_RULES : PRINTED_RULES) ? ruleCount : RULE_PAGE_SIZE;
  const searchRules = createRuleSearch();
  let matches = searchRules("");
  let limit = pageSize;
  let markedRule = -1;
  let isPrinting = false;

  function createNumberCell(i) {
    const number = rules.number[i];
    if (nodeNumbers.has(number)) return createLink(`node-${number}`, String(number), `Node ${number} in the tree`);
    return i === defaultIndex ? "" : String(number);
  }

  function createRuleCell(i) {
    const clauses = rules.conditions[i].flatMap((conditionIndex, position) => {
      const text = createConditionText(conditionIndex);
      text.classList.toggle("match", matches.conditionIndices.has(conditionIndex));
      return [createElement("span", "clause", createElement("span", "joint", position ? "AND " : "IF "), text), " "];
    });
    if (!clauses.length) clauses.push(ruleCount > 1 ? "Otherwise (the default)" : "Always");
    if (rules.own && i === defaultIndex) {
      // The default has no flag rates, so its training rate is in no column.
      const rateText = `${formatPercentage(rules.rate[i])} ${classes[positiveClass]} in training`;
      clauses.push(createElement("div", "quiet", rateText));
    }
    return createElement("div", "", ...clauses, createElement("span", "id", rules.id[i]));
  }

  // The first click on such a column sorts it in ascending order.
  const createAscendingColumn = (title, kind, value, cell) => ({ title, kind, value, cell, startsAscending: true });
  const columns = [
    createAscendingColumn(tree ? "Node" : "Order", "number order", (i) => rules.number[i], createNumberCell),
    createAscendingColumn("Rule", "wide", (i) => rules.conditions[i].length, createRuleCell),
    createAscendingColumn("Prediction", "outcome", (i) => rules.label[i], (i) => createClassTag(rules.label[i])),
    ...createMetricColumns(),
  ];
  // A rule set starts in match order, because each rule's meaning depends on those before it.
  let [sortIndex, isAscending] = tree ? [columns.findIndex((column) => column.isInitialOrder), false] : [0, true];

  const headings = columns.map((column, columnIndex) => {
    const sortButton = createButton("", column.title, () => {
      isAscending = columnIndex === sortIndex ? !isAscending : Boolean(column.startsAscending);
      sortIndex = columnIndex;
      drawRows();
    });
    if (column.label) sortButton.ariaLabel = column.label;
    return createElement("th", column.kind, sortButton);
  });

  function getSortedMatches() {
    const { value } = columns[sortIndex];
    return [...matches.ruleIndices].sort((a, b) => {
      const [x, y] = [value(a), value(b)];
      return (x === null) - (y === null) || (isAscending ? x - y : y - x) || a - b;
    });
  }

  function describeMatches(isFiltered) {
    const total = formatCount(ruleCount - (defaultIndex >= 0), "rule");
    const hasDefault = matches.ruleIndices.includes(defaultIndex);
    if (!isFiltered) return hasDefault ? `${total} and a default` : total;
    const matchCount = matches.ruleIndices.length - hasDefault;
    return `${formatInteger(matchCount)} of ${total}${hasDefault ? ", and the default" : ""}`;
  }

  function drawRows() {
    headings.forEach((heading, columnIndex) => {
      heading.ariaSort = columnIndex === sortIndex ? (isAscending ? "ascending" : "descending") : null;
    });
    const rows = getSortedMatches()
      .slice(0, isPrinting ? Math.max(limit, PRINTED_RULES) : limit)
      .map((i) => Object.assign(createRow(columns, i), { className: i === markedRule ? "marked" : "" }));
    table.tBodies[0].replaceChildren(...rows);
    const [query, hiddenCount] = [searchBox.value.trim(), matches.ruleIndices.length - rows.length];
    getById("found").textContent = describeMatches(query !== "");
    const pageNotices = hiddenCount ? [`The first ${formatInteger(rows.length)} are shown.`] : [];
    getById("search-notice").textContent = [...pageNotices, ...matches.notices].join(" ");
    getById("filter").textContent = query && `Filtered by the search “${query}”. Other rules are not printed.`;
    updateMoreButton(getById("more-rules"), hiddenCount, "rules");
  }

  function setQuery(query) {
    if (searchBox.value !== query) searchBox.value = query;
    matches = searchRules(query);
  }

  function setPrinting(value) {
    const focusPath = getElementPath(document.activeElement);
    isPrinting = value;
    drawRows();
    restoreFocus(focusPath);
  }

  table.tHead.append(...createGroupHeadings(columns), createElement("tr", "", ...headings));
  searchBox.addEventListener("input", () => {
    setQuery(searchBox.value);
    [limit, markedRule] = [pageSize, -1];
    drawRows();
  });
  getById("more-rules").addEventListener("click", () => {
    const firstNewIndex = limit;
    limit *= 4;
    drawRows();
    focusElement(table.tBodies[0].rows[firstNewIndex]);
  });
  window.addEventListener("beforeprint", () => setPrinting(true));
  window.addEventListener("afterprint", () => setPrinting(false));
  setQuery("");
  drawRows();

  return {
    getState: () => ({ query: searchBox.value, limit, markedRule, sortIndex, isAscending }),
    setState(state) {
      ({ limit, markedRule, isAscending } = state);
      sortIndex = Math.min(state.sortIndex, columns.length - 1); // a model's other reports can have more columns
      setQuery(state.query);
      drawRows();
    },
    revealTarget(targetId) {
      const i = rules.id.findIndex((id) => `rule-${id}` === targetId);
      if (i < 0) return null;
      markedRule = i;
      if (!matches.ruleIndices.includes(i)) setQuery("");
      const rowIndex = getSortedMatches().indexOf(i);
      limit = Math.max(limit, rowIndex + 1);
      drawRows();
      return table.tBodies[0].rows[rowIndex];
    },
  };
}
