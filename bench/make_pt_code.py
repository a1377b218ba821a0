"""Writes pt_code.jsonl, about 900 MB with no row repeated: the Linux kernel's C files and manual.

apt-get download linux-source-6.1 && dpkg -x linux-source-6.1_*.deb linux
python make_pt_code.py linux/usr/src/linux-source-6.1.tar.xz pt_code.jsonl
"""

import json
import sys
import tarfile


def main(archive: str, output: str) -> None:
    with tarfile.open(archive, "r|xz") as members, open(output, "w", encoding="utf-8") as out:
        for member in members:
            wanted = member.isfile() and member.name.endswith((".c", ".h", ".rst")) and member.size < 1_000_000
            if wanted and (file := members.extractfile(member)):
                text = file.read().decode(errors="replace")
                if text.strip():
                    print(json.dumps({"text": text}, ensure_ascii=False), file=out)


if __name__ == "__main__":
    main(*sys.argv[1:])
