// Draws the page. This script is last.

startNavigation([...(tree ? [createTreeView()] : []), createRuleView()]);
