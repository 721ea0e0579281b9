"""The command that packs the Python environment for a cluster. Runs on the driver."""

from pathlib import Path

from sparktree.cli.app import CommandOutput, RawOptions, register_command
from sparktree.cli.config import PackCommandOptions
from sparktree.options import extract_options


@register_command("", PackCommandOptions, examples=["--out sparktree-env.tar.gz"], is_summary_output=True)
def run_pack(raw_options: RawOptions) -> CommandOutput:
    """Pack this environment for a cluster.

    The archive holds sparktree, its compiled kernels, and all its dependencies except Spark.
    """
    options = extract_options(PackCommandOptions, raw_options)
    from sparktree.workflows.pack_environment import pack_environment

    libraries = pack_environment(Path(options.out).expanduser(), options.overwrite)
    return CommandOutput(
        lambda: (
            f"Wrote {options.out}. Run jobs with spark.archives={options.out}#env and "
            "spark.pyspark.python=./env/bin/python, as the profiles in conf/ do."
        ),
        lambda: {"status": "written", "out": options.out, "libraries": libraries},
    )
