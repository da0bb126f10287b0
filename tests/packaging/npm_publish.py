"""npm_publish.py FOLDER URL TARBALL...: writes a package's registry document in a folder that is served at the URL."""

import json
import sys
import tarfile
from pathlib import Path

folder, url, *tarballs = sys.argv[1:]
versions = {}
for tarball in tarballs:
    with tarfile.open(Path(folder, tarball)) as archive:
        manifest_file = archive.extractfile("package/package.json")
        assert manifest_file
        manifest = json.load(manifest_file)
    versions[manifest["version"]] = manifest | {"dist": {"tarball": f"{url}/{tarball}"}}

latest = next(version for version in versions if "-" not in version)
document = Path(folder, versions[latest]["name"])
document.parent.mkdir(exist_ok=True)
document.write_text(
    json.dumps({"name": versions[latest]["name"], "dist-tags": {"latest": latest}, "versions": versions})
)
