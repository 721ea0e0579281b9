"""The 14-row sales table, and the ID3 tree that its source publishes."""

from tests.support.environment import ROOT

SALES = ROOT / "examples" / "sales.csv"
DEAL = "达成交易"
SALES_TREE = """\
达成交易: 5 leaves, depth 2
信用等级 = 一般: Y (4)
信用等级 = 好
|   来访次数 = 多: N (2)
|   来访次数 = 少: Y (3)
信用等级 = 差
|   购买性质 = 个人购买: Y (2)
|   购买性质 = 非个人购买: N (3)"""
