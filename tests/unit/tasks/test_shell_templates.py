"""A template's value reaches a shell command unchanged, in every quoting context."""

import shutil
import subprocess

import pytest

from odp.runtime.errors import OdpError
from odp.tasks.shell_templates import render_shell

VALUE = "a  'b' \"c\" * $HOME `d` \\n\nEOF"
# Each command, and its output with % for the value.
CASES = [
    ('printf %s "$(printf %s "{{v}}")"', "%"),
    ("printf %s \"$(printf %s {{v}} '{{v}}')\"", "%%"),
    ('printf %s "`printf %s {{v}}`"', "%"),
    ('printf %s "$(case a in a) printf %s {{v}};; esac){{v}}"', "%%"),
    ('printf %s "$( (printf %s {{v}}) ){{v}}"', "%%"),
    ('printf %s ${UNSET:-{{v}}""} "${UNSET:-"{{v}}"}"', "%%"),
    ('printf %s "C:\\{{v}} ${{v}}"', "C:\\% $%"),
    ("# it's {{v}}\nprintf %s {{v}};# it's\nprintf %s a#'{{v}}'", "%a#%"),
    ('cat <<EOF\nit\'s "{{v}}" $(printf %s {{v}})\nEOF\nprintf %s {{v}}', 'it\'s "%" %\n%'),
    ("cat <<'EOF'\n$HOME `x` \\{{v}} \\\nODP_END\nEOF", "$HOME `x` \\% \\\nODP_END\n"),
    ("cat <<-\\A; cat << \"B C\" | cat\n\t{{v}}\n\tA\n'{{v}}'\nB C\n", "%\n'%'\n"),
    ("cat <<'EOF'\nit's\nEOF\nprintf %s {{v}}", "it's\n%"),
    ('printf %s "$(cat <<EOF\n{{v}}.\nEOF\n)"', "%."),
    ("printf %s $(( (1 << {{n}}) + 1 )) {{v}}", "9%"),
]


@pytest.mark.parametrize("shell", [path for name in ("sh", "bash") if (path := shutil.which(name))])
@pytest.mark.parametrize(("template", "expected"), CASES)
def test_value_is_unchanged(shell, template, expected):
    command, variables = render_shell(template, {"v": VALUE, "n": 3}.get)
    result = subprocess.run([shell, "-c", command], env=variables, capture_output=True, text=True)

    assert (result.stdout, result.stderr) == (expected.replace("%", VALUE), "")


def test_arithmetic_rejects_text():
    with pytest.raises(OdpError, match="'1 \\+ 1' is not an integer"):
        render_shell("echo $(( {{v}} ))", lambda _: "1 + 1")
