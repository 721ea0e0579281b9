"""Models whose names and values would be interpreted as markup or escapes by an export that did not escape them."""

import pandas as pd

import sparktree

# Each value, and how it is displayed.
DISPLAY_TEXTS = {
    'say "hi"': 'say "hi"',
    "it's": "it's",
    "back\\slash\\": "back\\slash\\",
    "\\N \\G \\l": "\\N \\G \\l",
    "two\nlines": '"two\\nlines"',
    "nul\x00": '"nul\\u0000"',
    "</script><script>document.title='run'</script>": "</script><script>document.title='run'</script>",
    "<b>bold</b>": "<b>bold</b>",
    "<!--<script>": "<!--<script>",
    "&lt; &#65; &": "&lt; &#65; &",
    "=1+1": "=1+1",
    "{{ 7 * 7 }}": "{{ 7 * 7 }}",
    "北京": "北京",
}
NAME, DISPLAY_NAME = '<b>"\\\n</script><!--', '"<b>\\"\\\\\\n</script><!--"'
LABEL = "</title><b>y</b>"


def train_special_character_model(**options):
    """Train with each of `DISPLAY_TEXTS` as a value and a class, and with `options` that fill every report section."""
    rows = pd.DataFrame({NAME: [*DISPLAY_TEXTS] * 12, LABEL: [*DISPLAY_TEXTS] * 12})
    rows["<b>day"] = pd.date_range("2024-01-01", periods=len(rows))
    prepare = {NAME: {"hierarchy": {text: [text] for text in DISPLAY_TEXTS}}}
    return sparktree.train(rows, LABEL, prepare=prepare, period="<b>day", drop=["<b>day"], holdout=0.25, **options)
