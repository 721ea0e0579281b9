// Looks up and compares the names and values that a search contains.

// Returns a function that gives the indices of the `texts` that equal its argument, ignoring case only if none does.
function createLookup(texts) {
  const indicesByKey = new Map();
  texts.forEach((text, index) => {
    const key = text.toLowerCase();
    (indicesByKey.get(key) ?? indicesByKey.set(key, []).get(key)).push(index);
  });
  return (text) => {
    const indices = indicesByKey.get(text.toLowerCase()) ?? [];
    const exactIndices = indices.filter((index) => texts[index] === text);
    return exactIndices.length ? exactIndices : indices;
  };
}

// Returns the indices of the `texts` that have a word which starts with `prefix`.
function findWordPrefixes(texts, prefix) {
  const escaped = prefix.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  // In scripts without letter case, such as Chinese, spaces need not separate words, so any character starts one.
  const pattern = new RegExp(`(?<![\\p{LC}\\p{N}])${escaped}`, "iu");
  return texts.flatMap((text, index) => (pattern.test(text) ? [index] : []));
}

function removeQuotes(text) {
  if (/^('.*'|`.*`)$/s.test(text)) return text.slice(1, -1);
  try {
    return /^".*"$/s.test(text) ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

// Returns the number, date or time `text` as a number, or NaN. A time without a zone is read as UTC.
function parseScalar(text) {
  if (/^\d\d:\d\d/.test(text)) return Date.parse(`1970-01-01T${text}Z`);
  if (/^\d{4}-\d\d-\d\d$/.test(text)) return Date.parse(text);
  if (/^\d{4}-\d\d-\d\d[ T]/.test(text)) return Date.parse(text.replace(" ", "T").replace(/(?<=[T].[\d:.]+)$/, "Z"));
  if (text === "") return NaN;
  return Number(text.replace(/,(?=\d{3}\b)/g, "").replace(/^(-?)inf$/, "$1Infinity"));
}

const compareScalars = (x, operator, y) =>
  ({ "=": x === y, "!=": x !== y, "<": x < y, "<=": x <= y, ">": x > y, ">=": x >= y })[operator];

// Returns whether some value satisfies all `bounds`, each [operator, number]. Values are multiples of `step`, if not 0.
function isSatisfiable(bounds, step) {
  const closeBound = ([operator, number]) => {
    const [floor, ceiling] = [Math.floor(number / step) * step, Math.ceil(number / step) * step];
    return operator[0] === ">"
      ? [">=", operator === ">" ? floor + step : ceiling]
      : ["<=", operator === "<" ? ceiling - step : floor];
  };
  const selectSide = (sign) => (step ? bounds.map(closeBound) : bounds).filter(([operator]) => operator[0] === sign);
  return selectSide(">").every(([lowerOperator, lower]) =>
    selectSide("<").every(
      ([upperOperator, upper]) =>
        compareScalars(upper, lowerOperator, lower) && compareScalars(lower, upperOperator, upper),
    ),
  );
}
