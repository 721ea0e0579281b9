// Parses a search into terms, and matches them against the predicates that search_index.py encodes.
//
// A term is `{ matchesCondition(predicate, conditionIndex), matchesRule(ruleIndex), notice }`, each of them optional.
// A rule satisfies a term if it matches, or if any of its conditions does.

const TOKEN_PATTERN = /"(?:[^"\\]|\\.)*"|[<>!=]=|<>|[<>=≤≥≠(),]|[^\s<>=≤≥≠(),!]+|!/g;
const COMPARISON_PATTERN = /[<>!=]=|<>|[<>=≤≥≠]|\s(?:is\s+not|is|not\s+in|in)(?=[\s(])/gi;
const OPERATOR_ALIASES = { "==": "=", is: "=", "<>": "!=", "≠": "!=", "is not": "!=", "≤": "<=", "≥": ">=" };
const SEPARATORS = ["and", "if", "then", ",", "(", ")"];
const MISSING_WORDS = ["missing", "null"];
const MAX_TERM_TOKENS = 200;
const MAX_PARTIAL_TOKENS = 6;
const MIN_ID_PREFIX_LENGTH = 6; // a shorter prefix would match ids by chance
const MILLISECONDS_PER_DAY = 86_400_000;

// Returns a function from a query to `{ ruleIndices, conditionIndices, notices }`: what matches, and any warnings.
function createRuleSearch() {
  const { label, classValues } = data;
  const { attributes, predicates } = data.search;
  const findAttributes = createLookup(attributes.map(({ name }) => name));
  const [findLabel, findClasses, findConditions] = [[label], classValues, conditions].map(createLookup);
  const valueLookups = attributes.map(({ values }) => createLookup(values));
  const aliasLookups = attributes.map(({ aliases }) => createLookup(aliases.map(([rawValue]) => rawValue)));

  // Returns the indices, in the attribute's `values`, of the value `text` or of the group that it belongs to.
  function findValues(attributeIndex, text) {
    const { aliases } = attributes[attributeIndex];
    const valueIndices = valueLookups[attributeIndex](text);
    if (valueIndices.length) return valueIndices;
    const aliasIndices = aliasLookups[attributeIndex](text).map((aliasIndex) => aliases[aliasIndex][1]);
    if (aliasIndices.length || !/^-?\d+\.\d*0$/.test(text)) return aliasIndices;
    return valueLookups[attributeIndex](String(Number(text))); // 36.0 is listed as 36
  }

  // A value index of -1 stands for any value that no condition lists.
  function admitsAnyValue({ values, negated, admitsUnlisted }, valueIndices) {
    if (!values) return false;
    const listedCount = values.filter((valueIndex) => valueIndices.has(valueIndex)).length;
    return negated ? listedCount < valueIndices.size : listedCount > 0 || (admitsUnlisted && valueIndices.has(-1));
  }

  function admitsAnyScalar({ ranges = [], attribute }, operator, number) {
    const step = { integer: 1, date: MILLISECONDS_PER_DAY }[attributes[attribute].scale] ?? 0;
    const alternatives = { "=": [[">=", "<="]], "!=": [["<"], [">"]] }[operator] ?? [[operator]];
    return ranges.some((range) => {
      const bounds = range.map(([boundOperator, text]) => [boundOperator, parseScalar(text)]);
      return alternatives.some((operators) => isSatisfiable([...bounds, ...operators.map((o) => [o, number])], step));
    });
  }

  const createAttributeTerm = (attributeIndex, admits, notice) => ({
    matchesCondition: (predicate) => predicate.attribute === attributeIndex && admits(predicate),
    notice,
  });
  const createClassTerm = (classIndices) => ({ matchesRule: (i) => classIndices.includes(rules.label[i]) });

  function createValueTerm(attributeIndex, valueIndices, isNegated = false, notice = undefined) {
    const selected = new Set(valueIndices);
    const complement = () => new Set([-1, ...attributes[attributeIndex].values.keys()].filter((i) => !selected.has(i)));
    const admitted = isNegated ? complement() : selected;
    return createAttributeTerm(attributeIndex, (predicate) => admitsAnyValue(predicate, admitted), notice);
  }

  // Returns the term that any of `terms` satisfies, or null if there is none.
  function uniteTerms(terms) {
    if (!terms.length) return null;
    return {
      matchesCondition: (...args) => terms.some((term) => term.matchesCondition?.(...args)),
      matchesRule: (i) => terms.some((term) => term.matchesRule?.(i)),
      notice: terms.find((term) => term.notice)?.notice,
    };
  }

  // Returns the term for the conditions on an attribute that admit a value `operator` `text`, or null.
  // A value that no condition lists is accepted only if `allowsUnlisted`.
  function parseValueComparison(attributeIndex, operator, text, allowsUnlisted) {
    const { name, values, scale, defaultValue } = attributes[attributeIndex];
    const [isEquality, isNegated] = [["=", "!="].includes(operator), operator === "!="];
    const [valueIndices, number] = [findValues(attributeIndex, text), parseScalar(text)];
    if (isEquality && valueIndices.length) return createValueTerm(attributeIndex, valueIndices, isNegated);
    if (isEquality && MISSING_WORDS.includes(text.toLowerCase())) {
      const admitsKnown = ({ values: listed, negated, ranges }) => Boolean(ranges || negated || listed?.length);
      return createAttributeTerm(attributeIndex, isNegated ? admitsKnown : ({ missing }) => Boolean(missing));
    }
    if (scale && !Number.isNaN(number)) {
      return createAttributeTerm(attributeIndex, (predicate) => admitsAnyScalar(predicate, operator, number));
    }
    if (!isEquality && !Number.isNaN(number)) {
      const isInRange = (index) => compareScalars(parseScalar(values[index]), operator, number);
      return createValueTerm(attributeIndex, [...values.keys()].filter(isInRange));
    }
    if (!isEquality || scale || !allowsUnlisted) return null;
    const notice = `No condition lists “${text}”, so it counts as any other value of ${name}.`;
    return createValueTerm(attributeIndex, [defaultValue ?? -1], isNegated, notice);
  }

  // Returns the term for `text` of the form `name operator value`, or null. `name` is an attribute or the label.
  function parseComparison(text, allowsUnlisted) {
    for (const match of text.matchAll(COMPARISON_PATTERN)) {
      const name = removeQuotes(text.slice(0, match.index).trim());
      const operand = text.slice(match.index + match[0].length).trim();
      const symbol = match[0].trim().toLowerCase().replace(/\s+/, " ");
      const operator = OPERATOR_ALIASES[symbol] ?? symbol;
      const [attributeIndex] = findAttributes(name);
      if (attributeIndex === undefined) {
        const classIndices = findLabel(name).length ? findClasses(removeQuotes(operand)) : [];
        if (classIndices.length && operator === "=") return createClassTerm(classIndices);
        if (classIndices.length && operator === "!=") {
          return createClassTerm([...classValues.keys()].filter((index) => !classIndices.includes(index)));
        }
      } else if (operator.endsWith("in")) {
        const items = operand.match(/^\(((?:"(?:[^"\\]|\\.)*"|[^()])*)\)$/)?.[1].match(/\s*"(?:[^"\\]|\\.)*"|[^,]+/g);
        const texts = (items ?? []).map((item) => removeQuotes(item.trim()));
        if (texts.length && operator === "in") {
          return uniteTerms(texts.flatMap((item) => parseValueComparison(attributeIndex, "=", item, true) ?? []));
        }
        const valueIndices = texts.flatMap((item) => findValues(attributeIndex, item));
        if (texts.length) return createValueTerm(attributeIndex, valueIndices, true);
      } else if (operand) {
        const term = parseValueComparison(attributeIndex, operator, removeQuotes(operand), allowsUnlisted);
        if (term) return term;
      }
    }
    return null;
  }

  // Returns the union of `otherTerms` and the terms for some attributes, values and classes, or null if it is empty.
  function createWordTerm(attributeIndices, getValueIndices, classIndices, otherTerms = []) {
    return uniteTerms([
      ...attributeIndices.map((attributeIndex) => createAttributeTerm(attributeIndex, () => true)),
      ...attributes.flatMap((_, attributeIndex) => {
        const valueIndices = getValueIndices(attributeIndex);
        return valueIndices.length ? [createValueTerm(attributeIndex, valueIndices)] : [];
      }),
      ...(classIndices.length ? [createClassTerm(classIndices)] : []),
      ...otherTerms,
    ]);
  }

  // Returns the term for `text` if all of it is a comparison, a name, a value, a threshold or a rule, or else null.
  function parseExactTerm(text) {
    const [word, lowerCase] = [removeQuotes(text), text.toLowerCase()];
    const [number, ruleNumber] = [parseScalar(word), lowerCase.match(/^(?:#|node\s+|rule\s+)(\d+)$/)?.[1]];
    const hasThreshold = ({ ranges = [] }) => ranges.flat().some(([, bound]) => parseScalar(bound) === number);
    const hasId = (i) => rules.id[i].startsWith(lowerCase);
    const conditionIndices = findConditions(text);
    const otherTerms = [
      !Number.isNaN(number) && predicates.some(hasThreshold) && { matchesCondition: hasThreshold },
      text.length >= MIN_ID_PREFIX_LENGTH && rules.id.some((_, i) => hasId(i)) && { matchesRule: hasId },
      ruleNumber && { matchesRule: (i) => rules.number[i] === Number(ruleNumber) },
      /^(is\s+)?(missing|null)$/.test(lowerCase) && { matchesCondition: ({ missing }) => missing === "stated" },
      /^(default|otherwise)$/.test(lowerCase) && { matchesRule: (i) => !rules.conditions[i].length },
      conditionIndices.length && { matchesCondition: (_, index) => conditionIndices.includes(index) },
    ].filter(Boolean);
    const getValueIndices = (attributeIndex) => findValues(attributeIndex, word);
    const comparison = parseComparison(text, false);
    return comparison ?? createWordTerm(findAttributes(word), getValueIndices, findClasses(word), otherTerms);
  }

  // Returns the term for the names and values with a word that starts with `text`, or null.
  function parsePartialTerm(text) {
    const names = attributes.map(({ name }) => name);
    const getValueIndices = (attributeIndex) => findWordPrefixes(attributes[attributeIndex].values, text);
    return createWordTerm(findWordPrefixes(names, text), getValueIndices, findWordPrefixes(classValues, text));
  }

  // Returns the alternatives of `query`, which `or` separates. Each is a list of terms that must all hold.
  function parseQuery(query) {
    const tokens = [...query.matchAll(TOKEN_PATTERN)];
    const getText = (start, end) => query.slice(tokens[start].index, tokens[end - 1].index + tokens[end - 1][0].length);
    const isOperator = (index) => /^[<>!=≤≥≠]/.test(tokens[index]?.[0] ?? "");

    // Names and values can contain spaces and operators, so a term is the longest run of tokens that can be parsed.
    function readTerm(start, maxTokens, parse) {
      for (let end = Math.min(tokens.length, start + maxTokens); end > start; end--) {
        const term = parse(getText(start, end));
        if (term) return { term, end };
      }
      return null;
    }

    // Reads `name = value` with an unlisted value, which ends before a separator or the next comparison.
    function readUnlistedComparison(start) {
      let end = start + 1;
      const isBoundary = (index) => [...SEPARATORS, "or"].includes(tokens[index][0].toLowerCase());
      const parse = (last) => parseComparison(getText(start, last), true);
      while (end <= Math.min(tokens.length, start + MAX_PARTIAL_TOKENS) && !parse(end)) end++;
      if (end > Math.min(tokens.length, start + MAX_PARTIAL_TOKENS)) return null;
      while (end < tokens.length && !isBoundary(end) && !isOperator(end + 1) && !parseExactTerm(tokens[end][0])) end++;
      return parse(end) && { term: parse(end), end };
    }

    const alternatives = [[]];
    for (let start = 0; start < tokens.length; ) {
      const word = tokens[start][0];
      const isKeyword = [...SEPARATORS, "or"].includes(word.toLowerCase());
      // A lone keyword is a value, such as the state OR, only if it is the whole query.
      const canBeTerm = (text) => text !== word || !isKeyword || tokens.length === 1;
      const candidates = [
        readTerm(start, MAX_TERM_TOKENS, (text) => canBeTerm(text) && parseExactTerm(text)),
        readUnlistedComparison(start),
        !isKeyword && readTerm(start, MAX_PARTIAL_TOKENS, parsePartialTerm),
      ];
      const longest = candidates.reduce((best, next) => (next?.end > best.end ? next : best), { end: 0 });
      if (longest.term) alternatives.at(-1).push(longest.term);
      else if (word.toLowerCase() === "or") alternatives.push([]);
      else if (!isKeyword && !(isOperator(start) && start === tokens.length - 1)) {
        alternatives.at(-1).push({ notice: `No rule has “${word}”.` });
      }
      start = Math.max(longest.end, start + 1);
    }
    return alternatives.filter((terms) => terms.length);
  }

  return (query) => {
    const alternatives = parseQuery(query);
    const conditionIndices = new Set();
    const tests = alternatives.map((terms) =>
      terms.map(({ matchesCondition, matchesRule }) => {
        const isMatch = predicates.map((predicate, index) => matchesCondition?.(predicate, index));
        isMatch.forEach((matches, index) => matches && conditionIndices.add(index));
        return (i) => matchesRule?.(i) || rules.conditions[i].some((index) => isMatch[index]);
      }),
    );
    const isFound = (i) => !tests.length || tests.some((termTests) => termTests.every((test) => test(i)));
    const notices = alternatives.flat().flatMap(({ notice }) => notice ?? []);
    return { ruleIndices: [...rules.id.keys()].filter(isFound), conditionIndices, notices };
  };
}
