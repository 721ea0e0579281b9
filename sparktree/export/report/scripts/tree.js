// Draws the tree from the columns that rule_data.py encodes, one page of rows at a time.

const TREE_PAGE_SIZE = 300;
const MAX_INDENT = 24;

// Draws the tree, and returns its view, as navigation.js describes.
function createTreeView() {
  const table = getById("tree-table");
  const ruleIdByNumber = new Map(rules.number.map((number, i) => [number, rules.id[i]]));
  const children = tree.parent.map(() => []);
  const depth = [0];
  for (let i = 1; i < tree.parent.length; i++) {
    children[tree.parent[i]].push(i);
    depth.push(depth[tree.parent[i]] + 1);
  }
  let expandedNodes = new Set(tree.open);
  let limit = TREE_PAGE_SIZE;
  let markedNode = -1;

  function createBranchCell(i) {
    const indent = createElement("span", "indent");
    indent.style.setProperty("--depth", Math.min(depth[i], MAX_INDENT));
    const description = createElement("span", "", i ? createConditionText(tree.condition[i]) : "All rows");
    if (depth[i] >= MAX_INDENT) description.prepend(createElement("span", "quiet", `level ${depth[i]}: `));
    if (!tree.branches[i]) description.append(" → ", createElement("strong", "", createClassTag(tree.label[i])));
    const omittedCount = tree.branches[i] - children[i].length;
    if (omittedCount) {
      description.append(createElement("span", "quiet", ` … ${formatInteger(omittedCount)} more in the full tree`));
    }
    const toggle = createElement(children[i].length ? "button" : "span", "toggle");
    if (children[i].length) {
      toggle.setAttribute("aria-expanded", expandedNodes.has(i));
      toggle.setAttribute("aria-label", `Branches of node ${tree.number[i]}`);
    }
    return createElement("div", "branch", indent, toggle, description);
  }

  function createClassBar(i) {
    const bar = createElement("span", "bar");
    const descriptions = [];
    for (const [segmentIndex, classIndices] of tree.barClasses.entries()) {
      const [classIndex, fraction] = [classIndices[i], tree.barShares[segmentIndex][i] / 10000];
      if (!fraction) continue;
      const segment = bar.appendChild(createElement("span"));
      segment.style.width = `${100 * fraction}%`;
      segment.style.background = colors[classIndex];
      descriptions.push(`${classes[classIndex]}: ${formatPercentage(fraction)}`);
    }
    return Object.assign(bar, { role: "img", title: descriptions.join("\n") });
  }

  function createNodeCell(i) {
    const [number, ruleId] = [String(tree.number[i]), ruleIdByNumber.get(tree.number[i])];
    if (!ruleId) return number;
    return i === markedNode
      ? createElement("span", "", createLink(`rule-${ruleId}`, "Back to the rule"), " ", number)
      : createLink(`rule-${ruleId}`, number, `Rule of node ${number}`);
  }

  const leafConfidences = tree.confidence.map((confidence, i) => (tree.branches[i] ? null : confidence));
  const columns = [
    { title: "Branch", kind: "wide", cell: createBranchCell },
    { title: "Classes", kind: "", cell: createClassBar },
    positiveClass === null
      ? createNumberColumn("Confidence", leafConfidences, formatPercentage)
      : createRateColumn(tree.rate),
    createNumberColumn("Rows", tree.rows, formatWeight),
    { title: "Node", kind: "number node", cell: createNodeCell },
  ];

  function getVisibleNodes() {
    const nodeIndices = [];
    for (const stack = [0]; stack.length; ) {
      const i = stack.pop();
      nodeIndices.push(i);
      if (expandedNodes.has(i)) for (let c = children[i].length; c--; ) stack.push(children[i][c]);
    }
    return nodeIndices;
  }

  const getNodeRow = (i) => table.querySelector(`[data-node="${tree.number[i]}"]`);
  const extendLimit = (i) => (limit = Math.max(limit, getVisibleNodes().indexOf(i) + TREE_PAGE_SIZE));

  function toggleNode(i) {
    if (!expandedNodes.delete(i)) {
      expandedNodes.add(i);
      extendLimit(i);
    }
    drawRows();
    getNodeRow(i).querySelector(".toggle").focus({ preventScroll: true });
  }

  function drawRows() {
    const nodeIndices = getVisibleNodes();
    const rows = document.createDocumentFragment();
    for (const i of nodeIndices.slice(0, limit)) {
      const row = rows.appendChild(createRow(columns, i));
      row.dataset.node = tree.number[i];
      row.classList.toggle("marked", i === markedNode);
      if (children[i].length) {
        row.classList.add("test");
        row.firstChild.addEventListener("click", (event) => event.target.matches(".link") || toggleNode(i));
      }
    }
    table.tBodies[0].replaceChildren(rows);
    updateMoreButton(getById("more-nodes"), nodeIndices.length - limit, "branches");
  }

  function resetExpansion(nodeIndices) {
    [expandedNodes, limit] = [new Set(nodeIndices), TREE_PAGE_SIZE];
    drawRows();
  }

  table.tHead.append(createElement("tr", "", ...columns.map(({ title, kind }) => createElement("th", kind, title))));
  getById("open-all").addEventListener("click", () => resetExpansion(children.keys()));
  getById("close-all").addEventListener("click", () => resetExpansion([0]));
  getById("more-nodes").addEventListener("click", () => {
    const firstNewIndex = limit;
    limit *= 2;
    drawRows();
    focusElement(table.tBodies[0].rows[firstNewIndex]);
  });
  drawRows();

  return {
    getState: () => ({ expandedNodes, limit, markedNode }),
    setState(state) {
      ({ expandedNodes, limit, markedNode } = state);
      drawRows();
    },
    revealTarget(targetId) {
      const i = tree.number.findIndex((number) => `node-${number}` === targetId);
      if (i < 0) return null;
      markedNode = i;
      for (let ancestor = i; ancestor; ) expandedNodes.add((ancestor = tree.parent[ancestor]));
      extendLimit(i);
      drawRows();
      return getNodeRow(i);
    },
  };
}
