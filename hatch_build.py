"""Puts OpenSeadragon into the package as it is built, so that the studio needs no network."""

import hashlib
import io
import tarfile
import urllib.request
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

URL = "https://registry.npmjs.org/openseadragon/-/openseadragon-6.1.1.tgz"
SHA256 = "b4ab2942f33b90e0448e4d20fc5ed14cee049f1f3ae49d70afd4b05e9a2f92d0"
MEMBERS = "package/build/openseadragon/openseadragon.min.js", "package/LICENSE.txt"
FOLDER = "src/tissuefit/studio/static/vendor"


class Assets(BuildHookInterface):
    def initialize(self, version, build_data):
        folder = Path(self.root, FOLDER)
        build_data["artifacts"].append(f"/{FOLDER}/*")
        if (folder / SHA256).exists():
            return
        with urllib.request.urlopen(URL, timeout=120) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise RuntimeError(f"{URL} is not the file that was published. Try again.")
        folder.mkdir(exist_ok=True)
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for name in MEMBERS:
                (folder / Path(name).name).write_bytes(archive.extractfile(name).read())
        (folder / SHA256).touch()
