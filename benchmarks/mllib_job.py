"""Train and save MLlib's depth-10 tree as a batch job.

spark-submit benchmarks/mllib_job.py DATA LABEL OUTPUT_DIRECTORY
"""

import sys

from pyspark.sql import SparkSession

from benchmarks import mllib

if __name__ == "__main__":
    data_path, label, output_directory = sys.argv[1:]
    frame = SparkSession.builder.getOrCreate().read.parquet(data_path)
    mllib.fit_tree(frame, label, depth=10).save(output_directory)
