"""The Spark backend of `Dataset`, and Spark's sources and writers. It moves data and contains no learning logic."""
