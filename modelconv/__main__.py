"""`python -m modelconv`."""

from modelconv.cli import main

if __name__ == "__main__":
    main(prog_name="modelconv")
