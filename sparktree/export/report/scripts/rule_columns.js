// Defines the metric columns of the rule table, and draws each rule's rate by period.

const SPARKLINE = { width: 120, height: 30, margin: 5 };

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Returns the chart of rule `i`'s rate in each period, on a scale from 0, with its highest rate as text.
function createSparkline(i) {
  const { names, unit } = data.periods;
  const [series, expectedRate] = [rules.heldPeriods[i], rules.expectedRate[i]];
  const periodIndices = series ? [...names.keys()].filter((period) => series.rate[period] !== null) : [];
  if (!periodIndices.length) return "";
  const { width, height, margin } = SPARKLINE;
  const rates = periodIndices.map((period) => series.rate[period]);
  const maxRate = Math.max(...rates, expectedRate) || 1;
  const getX = (period) => margin + ((width - 2 * margin) * period) / (names.length - 1);
  const getY = (rate) => height - margin - ((height - 2 * margin) * rate) / maxRate;
  const describePeriod = (period) =>
    `${names[period]}: ${formatPercentage(series.rate[period])} of ${formatWeight(series.rows[period])} rows` +
    (series.moved.includes(period) ? ", moved" : "");
  const createMarker = (period) => {
    const isMoved = series.moved.includes(period);
    const position = { cx: getX(period), cy: getY(series.rate[period]), r: isMoved ? 3.5 : 1.5 };
    const title = createSvgElement("title", {}, describePeriod(period));
    return createSvgElement("circle", { ...position, class: isMoved ? "moved" : "" }, title);
  };
  const points = periodIndices.map((period) => `${getX(period)},${getY(series.rate[period])}`).join(" ");
  const accessibleName = periodIndices.map(describePeriod).join("; ");
  const chart = createSvgElement(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": accessibleName },
    createSvgElement("path", { d: `M0 ${getY(expectedRate)}H${width}` }),
    createSvgElement("polyline", { points }),
    ...periodIndices.map(createMarker),
  );
  const range = createElement("small", "", `highest ${formatPercentage(Math.max(...rates))}`);
  const movedText = `moved in ${formatCount(series.moved.length, unit)}`;
  return createElement("div", "", chart, range, series.moved.length ? createElement("small", "moved", movedText) : "");
}

// Returns the columns of the held-out or monitored rows.
function createMeasuredColumns(group) {
  const prefix = data.measuredName;
  const [noun, rates] = rules.heldRate ? ["rate", rules.heldRate] : ["confidence", rules.heldConfidence];

  function createRateCell(i) {
    const interval = rules.heldInterval[i];
    const direction = rates[i] > rules.expectedRate[i] ? "▲ moved up" : "▼ moved down";
    return createElement(
      "div",
      "",
      formatPercentage(rates[i]),
      interval ? createElement("small", "", interval.map(formatPercentage).join("–")) : "",
      rules.heldMoved[i] ? createElement("small", "moved", direction) : "",
    );
  }

  const columns = [
    createNumberColumn(`${prefix} rows`, rules.heldRows, formatWeight, group),
    { ...createNumberColumn(`${prefix} ${noun}`, rates, formatPercentage, group), cell: createRateCell },
  ];
  if (!data.periods) return columns;
  const getMovedCount = (i) => rules.heldPeriods[i]?.moved.length ?? null;
  const title = `${noun === "rate" ? "Rate" : "Confidence"} by ${data.periods.unit}`;
  return [...columns, { title, group, kind: "trend", value: getMovedCount, cell: createSparkline }];
}

function createFlagColumns(key, group, labelPrefix) {
  return Object.entries({ flag_rate: "Flag rate", precision: "Precision", recall: "Recall" }).map(([name, title]) => ({
    ...createNumberColumn(title, rules[key][name], formatPercentage, group),
    label: `${labelPrefix} ${title.toLowerCase()}`,
  }));
}

// Returns the columns that follow the prediction. That of a tree's initial order has `isInitialOrder`.
function createMetricColumns() {
  const createMeasured = (group) => (rules.heldRows ? createMeasuredColumns(group) : []);
  if (rules.own) {
    return [
      ...createFlagColumns("own", "Own, in training", "Own"),
      ...createFlagColumns("cumulative", "Cumulative, in training", "Cumulative"),
      ...createMeasured("Where it is the first to match"),
    ];
  }
  const hasPositive = positiveClass !== null;
  const liftTitle = hasPositive ? `Lift of ${classes[positiveClass]}` : "Lift";
  return [
    { ...createNumberColumn("Rows", rules.rows, formatWeight), isInitialOrder: !hasPositive },
    createNumberColumn("Confidence", rules.confidence, formatPercentage),
    ...(hasPositive ? [{ ...createRateColumn(rules.rate), isInitialOrder: true }] : []),
    createNumberColumn(liftTitle, rules.lift, (lift) => lift.toFixed(2)),
    ...createMeasured(),
  ];
}
