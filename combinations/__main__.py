"""`python -m combinations merge REPORT.json... --output PAGE.html`"""

from combinations._report import _merge

if __name__ == "__main__":
    _merge.main()
