"""`--step`, for the commands that record and for `report`."""

import argparse
import re


def add_step_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step",
        type=_file_and_line,
        metavar="FILE:LINE",
        help="count the turns of the loop that begins on this line as the steps",
    )


def _file_and_line(text: str) -> str:
    if not re.fullmatch(r".+:[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file and a line, such as train.py:42")
    return text
