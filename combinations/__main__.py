"""`python -m combinations merge REPORT.json... --output PAGE.html`"""

from combinations._report import merge

if __name__ == "__main__":
    merge.main()
