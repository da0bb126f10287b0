"""Prints the licences of the crates in a binary for a target, which must go wherever the binary goes."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], stdout=subprocess.PIPE, text=True, check=True).stdout


def main(target: str) -> None:
    tree = cargo("tree", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()[1:]}
    crates_of_text: dict[str, list[str]] = defaultdict(list)
    print("This program contains Rust's standard library (MIT OR Apache-2.0), on Linux musl (MIT), and these crates.\n")
    for package in json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))["packages"]:
        crate = f"{package['name']} v{package['version']}"
        if crate in linked:
            print(f"{crate}: {package['license']}")
            # A crate that bundles a C library has that library's licence further down.
            for file in sorted(Path(package["manifest_path"]).parent.rglob("*")):
                if NOTICE.match(file.name) and file.is_file() and file.suffix != ".rs":
                    crates_of_text[file.read_text(errors="replace").strip()].append(crate)
    for text, crates in crates_of_text.items():
        print(f"\n===== {', '.join(crates)}\n\n{text}")


if __name__ == "__main__":
    main(sys.argv[1])
