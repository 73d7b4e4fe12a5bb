import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.config.recipes import KINDS, shipped
    from mdlt_timm.errors import unknown

    kinds = (*KINDS, "sweeps")
    if args.name:
        if args.name.casefold() not in shipped(kinds):
            raise unknown("recipe", args.name, shipped(kinds))
        print(shipped(kinds)[args.name.casefold()].read_text(encoding="utf-8"), end="")
        return
    for kind in kinds:
        print(f"{kind}:")
        for name, file in sorted(shipped([kind]).items()):
            print(f"  {name:<26} {file.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
