"""The arguments of `mdlt prepare` that say what the source is and how to read it."""

import argparse


def add_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="<domain>/<class>/<image> folders, zip or tar archives, tables (CSV, Excel, JSON Lines, Parquet), "
        "`path label` lists, COCO JSON, a Camtrap DP package, "
        "webdataset shards, or a Hugging Face dataset (USER/REPO or a folder); or pacs-mlt, vlcs-mlt, "
        "officehome-mlt, terrainc-mlt, domainnet-mlt or digits-mlt, then any copies to use in place of a download",
    )
    add("--digits", nargs="+", metavar="DOMAIN", help="for digits-mlt: mnist, mnist-m, svhn (default: the last two)")
    add("--layout", metavar="LEVELS", help="what the folder levels are, as in 'domain/*/class' or class/group")
    add(
        "--splits",
        nargs="+",
        action="extend",
        metavar="NAME=USE",
        help="read a split as train, val or test, or drop it",
    )
    add("--boxes", metavar="FILE", help="store crops of the boxes in a MegaDetector, COCO or Camtrap DP file")
    add(
        "--box-confidence",
        type=float,
        metavar="P",
        help="pass over detections under this (default: the file's, or 0.2)",
    )

    add = parser.add_argument_group(
        "tables and datasets", "A COLUMN is a name, a number if there is no header, several as in A+B, or none."
    ).add_argument
    add("--split-file", nargs="+", action="extend", metavar="FILE", help="tables or lists that name SOURCE's images")
    add("--root", metavar="FOLDER", help="where the paths start if SOURCE is a table (default: its folder)")
    add("--subset", metavar="NAME", help="the configuration of a Hugging Face dataset that has several")
    add("--path-column", "--image-column", metavar="COLUMN", help="the column of paths or images")
    for role in ("label", "domain", "split"):
        add(f"--{role}-column", metavar="COLUMN", help=f"the column of {role}s, if its name is unusual")
    add("--group", metavar="COLUMN", help="keep images with one value here in one split (default: patient_id or such)")
