"""A naive C4.5 that shares no code with the package: it uses lists and recursion, and scores every threshold.

A row is (values, label, weight, share), with None for a missing value.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist

EPS = 1e-6


def is_above(a, b):
    return a - b > EPS


def is_at_least(a, b):
    return b - a < EPS


def compute_xlog2x(x):
    return x * math.log2(x) if x >= EPS else 0.0


def compute_weighted_entropy(weights):
    return compute_xlog2x(math.fsum(weights)) - sum(compute_xlog2x(w) for w in weights)


def find_running_best(scores):
    best, best_index = 0.0, None
    for i, score in enumerate(scores):
        if is_above(score, best):
            best, best_index = score, i
    return best_index


def find_best(scores):
    best = max(scores, default=0.0)
    return next(i for i, score in enumerate(scores) if score >= best * (1 - 1e-9)) if best > 0 else None


@dataclass
class Split:
    attribute: int
    threshold: float | None
    gain: float
    split_info: float


@dataclass
class Node:
    counts: list
    split: Split | None = None
    children: list = field(default_factory=list)

    @property
    def weight(self):
        return math.fsum(self.counts)

    @property
    def errors(self):
        return self.weight - max(self.counts)

    def list_leaves(self):
        return [leaf for child in self.children for leaf in child.list_leaves()] if self.split else [self]


@dataclass
class Reference:
    names: list
    values: list  # per attribute: its declared values, or None if it is numeric
    classes: list
    algorithm: str = "c45"
    w: float | dict = 0.0
    min_cases: int = 2
    max_depth: int | None = None
    prune: str = "pessimistic"
    confidence: float = 0.25
    raising_rows: float = 250_000
    threshold_by: str = "gain"
    threshold_at: str = "value"
    compat: str | None = None
    min_share: float = 0.01

    def fit(self, table, labels, weights):
        if not self.compat:
            table, labels, weights = zip(*(r for r in zip(table, labels, weights, strict=True) if r[2]), strict=True)
        self.table = table
        self.select_best = find_running_best if self.compat else find_best
        rows = [(x, y, w, 1.0) for x, y, w in zip(table, labels, weights, strict=True) if y is not None]
        mean = math.fsum(row[2] for row in rows) / len(rows)
        if mean < 1 and not self.compat:
            rows = [(x, y, w / mean, share) for x, y, w, share in rows]
        self.has_frequencies = mean >= 1 and not self.compat
        self.table_size = math.fsum(weights) if self.has_frequencies else len(table)
        self.root = self.grow_subtree(rows, 0)
        if self.algorithm != "id3" or self.prune != "none":
            self.collapse_subtree(self.root)
        if self.prune != "none":
            self.root = self.prune_subtree(self.root, rows)
        return self

    def count_classes(self, rows):
        return [math.fsum(w for _, y, w, _ in rows if y == c) for c in self.classes]

    def get_gain_exponent(self, a):
        return 1 - (self.w.get(self.names[a], 0.0) if isinstance(self.w, dict) else self.w)

    def score_branches(self, branches, total):
        """Return the gain and split information of `branches`, each a list of class weights, at a node of `total`."""
        sizes = [math.fsum(branch) for branch in branches]
        known = math.fsum(sizes)
        entropy_reduction = compute_weighted_entropy([math.fsum(c) for c in zip(*branches, strict=True)]) - sum(
            map(compute_weighted_entropy, branches)
        )
        gain = 0.0 if entropy_reduction * known / total < EPS else entropy_reduction / total
        return gain, compute_weighted_entropy([*sizes, total - known]) / total

    def score_nominal_split(self, a, rows, total):
        branches = [self.count_classes([row for row in rows if row[0][a] == value]) for value in self.values[a]]
        if sum(is_at_least(sum(branch), self.min_cases) for branch in branches) < 2:
            return None
        return Split(a, None, *self.score_branches(branches, total))

    def score_numeric_split(self, a, rows, total):
        known = [row for row in rows if row[0][a] is not None]
        side = 0.0 if self.algorithm == "id3" else 0.1 * sum(self.count_classes(known)) / len(self.classes)
        side = self.min_cases if is_at_least(self.min_cases, side) else min(side, 25)
        if not self.compat:
            side = max(side, self.min_cases)
        if self.compat and is_above(2 * side, len(known)):
            return None
        distinct = sorted({row[0][a] for row in known})
        candidates = []
        for low, high in zip(distinct, distinct[1:], strict=False):  # noqa: RUF007
            left = self.count_classes([row for row in known if row[0][a] <= low])
            right = self.count_classes([row for row in known if row[0][a] > low])
            is_separable = low + 1e-5 < high or not self.compat
            if is_separable and is_at_least(sum(left), side) and is_at_least(sum(right), side):
                middle = (low + high) / 2
                candidates.append(
                    Split(a, middle if middle < high else low, *self.score_branches([left, right], total))
                )
        if not candidates:
            return None
        cost = 0.0 if self.algorithm == "id3" else math.log2(len(candidates)) / total
        if self.threshold_by == "ratio":
            best = self.select_best(
                [
                    max(candidate.gain - cost, 0) ** self.get_gain_exponent(a) / candidate.split_info
                    for candidate in candidates
                ]
            )
        else:
            best = self.select_best([candidate.gain for candidate in candidates])
        if best is None or is_at_least(0, candidates[best].gain - cost):
            return None
        candidates[best].gain -= cost
        return candidates[best]

    def select_split(self, rows, total):
        splits = [
            (self.score_numeric_split if values is None else self.score_nominal_split)(a, rows, total)
            for a, values in enumerate(self.values)
        ]
        splits = [split for split in splits if split]
        if self.algorithm == "id3":
            scores = [split.gain for split in splits]
        else:
            is_many_valued = [
                values is not None and is_at_least(len(values), 0.3 * self.table_size) for values in self.values
            ]
            averaged = [split.gain for split in splits if all(is_many_valued) or not is_many_valued[split.attribute]]
            if not averaged:
                return None
            mean = sum(averaged) / len(averaged)
            splits = [split for split in splits if split.gain >= mean - 1e-3]
            gains = [mean * (t.gain / mean) ** self.get_gain_exponent(t.attribute) if mean else t.gain for t in splits]
            scores = [
                g / t.split_info if t.split_info * total >= EPS else 0.0 for g, t in zip(gains, splits, strict=True)
            ]
        best = self.select_best(scores)
        return splits[best] if best is not None and scores[best] > EPS else None

    def find_branch(self, split, x):
        value = x[split.attribute]
        if value is None:
            return None
        return self.values[split.attribute].index(value) if split.threshold is None else int(value > split.threshold)

    def partition_rows(self, split, rows):
        branch_count = len(self.values[split.attribute]) if split.threshold is None else 2
        parts = [[row for row in rows if self.find_branch(split, row[0]) == b] for b in range(branch_count)]
        sizes = [sum(self.count_classes(part)) for part in parts]
        fractions = [size / sum(sizes) if sum(sizes) >= EPS else 1 / branch_count for size in sizes]
        heaviest = find_best(fractions)
        min_fraction = 0 if self.compat else self.min_share
        for x, y, weight, share in rows:
            if self.find_branch(split, x) is None:
                branch_indices = [
                    b
                    for b, f in enumerate(fractions)
                    if is_above(f, 0) and (share * f >= min_fraction or b == heaviest)
                ]
                retained_fraction = sum(fractions[b] for b in branch_indices)
                for b in branch_indices:
                    parts[b].append(
                        (x, y, weight * fractions[b] / retained_fraction, share * fractions[b] / retained_fraction)
                    )
        return parts

    def grow_subtree(self, rows, depth):
        node = Node(self.count_classes(rows))
        if is_above(2 * self.min_cases, node.weight) or node.errors < EPS or depth == self.max_depth:
            return node
        node.split = self.select_split(rows, node.weight)
        if node.split:
            node.children = [self.grow_subtree(part, depth + 1) for part in self.partition_rows(node.split, rows)]
        return node

    def collapse_subtree(self, node):
        if sum(leaf.errors for leaf in node.list_leaves()) >= node.errors - 1e-3:
            node.split, node.children = None, []
        for child in node.children:
            self.collapse_subtree(child)

    def estimate_added_errors(self, total, errors):
        if self.confidence > 0.5:
            return 0.0
        if errors < 1:
            base = total * (1 - self.confidence ** (1 / total))
            return base + errors * (self.estimate_added_errors(total, 1) - base)
        if errors + 0.5 >= total:
            return max(total - errors, 0)
        z, p = NormalDist().inv_cdf(1 - self.confidence), (errors + 0.5) / total
        upper = (p + z**2 / (2 * total) + z * math.sqrt(p * (1 - p) / total + z**2 / (4 * total**2))) / (
            1 + z**2 / total
        )
        return total * upper - errors

    def estimate_errors(self, node):
        leaves = [leaf for leaf in node.list_leaves() if leaf.weight >= EPS]
        return sum(leaf.errors + self.estimate_added_errors(leaf.weight, leaf.errors) for leaf in leaves)

    def recount_subtree(self, node, rows):
        parts = self.partition_rows(node.split, rows) if node.split else []
        return Node(
            self.count_classes(rows),
            node.split,
            [self.recount_subtree(*pair) for pair in zip(node.children, parts, strict=True)],
        )

    def prune_subtree(self, node, rows):
        if not node.split:
            return node
        parts = self.partition_rows(node.split, rows)
        node = Node(
            node.counts, node.split, [self.prune_subtree(*pair) for pair in zip(node.children, parts, strict=True)]
        )
        largest = node.children[0]
        for child in node.children:
            if is_at_least(child.weight, largest.weight):
                largest = child
        raised = self.recount_subtree(largest, rows)
        leaf, tree = self.estimate_errors(Node(node.counts)), self.estimate_errors(node)
        frequency = math.fsum(weight / share for _, _, weight, share in rows) if self.has_frequencies else 0
        branch = self.estimate_errors(raised) if max(len(rows), frequency) < self.raising_rows + 0.5 else math.inf
        if is_at_least(tree + 0.1, leaf) and is_at_least(branch + 0.1, leaf):
            return Node(node.counts)
        return self.prune_subtree(raised, rows) if is_at_least(tree + 0.1, branch) else node

    def snap_threshold(self, split):
        if self.threshold_at == "midpoint":
            return split.threshold
        return max(v for x in self.table if (v := x[split.attribute]) is not None and v <= split.threshold)

    def to_dict(self, node=None, parent_class=None):
        node = node or self.root
        label = parent_class if node.weight < EPS else self.classes[find_running_best(node.counts)]
        result = {"class": label, "weight": node.weight, "counts": node.counts}
        if split := node.split:
            result.update(
                attribute=self.names[split.attribute], gain=split.gain, gain_ratio=split.gain / split.split_info
            )
            result["children"] = [self.to_dict(child, label) for child in node.children]
            if split.threshold is None:
                result["values"] = self.values[split.attribute]
            else:
                result["threshold"] = self.snap_threshold(split)
        return result

    def predict_probabilities(self, x, node=None):
        node = node or self.root
        probabilities = [count / node.weight for count in node.counts]
        if not node.split:
            return probabilities
        split = (
            node.split
            if node.split.threshold is None
            else replace(node.split, threshold=self.snap_threshold(node.split))
        )
        if (b := self.find_branch(split, x)) is not None:
            return probabilities if node.children[b].weight < EPS else self.predict_probabilities(x, node.children[b])
        average = [0.0] * len(probabilities)
        for child in node.children:
            if child.weight >= EPS:
                average = [
                    p + child.weight / node.weight * q
                    for p, q in zip(average, self.predict_probabilities(x, child), strict=True)
                ]
        return average
