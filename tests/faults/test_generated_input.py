"""Whatever comes in, the answer is a result or a named error."""

import contextlib
import json

from hypothesis import example, given
from hypothesis import strategies as st
from support.world import request

from hermesd_tmp import Error
from hermesd_tmp.quantities import MAX_DURATION, MAX_SIZE, parse_duration, parse_size
from hermesd_tmp.service.methods import METHODS
from hermesd_tmp.settings.config import KEYS, read_config, settings_from
from hermesd_tmp.settings.envfile import read_envfile


def joined(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=10).map("".join)


QUANTITIES = joined("0", "1", "9" * 19, ".", "e9", " ", "-", "h", "M", "min", "GiB", "%", "٣", "²", "inf")
PATHS = joined("/", "..", ".", "a", "scratch", "hermes-results", "hermes_bg_a", "\\x", "00", "2f", "\ud800", "n" * 300)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | QUANTITIES | PATHS,
    lambda below: st.lists(below, max_size=3) | st.dictionaries(st.sampled_from(["TMPDIR", "id", "x"]), below),
    max_leaves=5,
)
CALLS = st.sampled_from(sorted(METHODS.keys() - {"subscribe"})).flatmap(
    lambda name: st.fixed_dictionaries({}, optional=dict.fromkeys(METHODS[name].params.keys() - {"home"}, VALUES)).map(
        lambda params: request(name) | {"params": params}
    )
)


@given(QUANTITIES)
def test_quantities(text):
    for parse, most in ((parse_duration, MAX_DURATION), (parse_size, MAX_SIZE)):
        try:
            assert 0 <= parse(text) <= most
        except Error as error:
            assert error.name == "invalid_params" and error.hint


@given(
    joined("hermesd_tmp:", "terminal:", "\n  ", "\n", " ", "max_age: ", "manage: ", "<<: ", "&a ", "*a", "[", "]", "1h")
)
def test_configs(text):
    config = read_config(text.encode())
    assert config.flaw.line >= 1 if config.flaw else settings_from(config.temp_dir, config.written).max_age > 0


@given(QUANTITIES | PATHS)
@example("9" * 5000)
@example("[" * 5000)
def test_every_setting_takes_a_value_or_says_why_not(text):
    for parse in KEYS.values():
        try:
            parse(text)
        except Error as error:
            assert error.hint


@given(joined("TMPDIR", "=", "${", "}", ":-", '"', "'", "\n", "export ", "\\"))
def test_env_files(text):
    assert all(read_envfile(text.encode()).values({}).values())


def test_requests(world):
    world.write("a/file")
    world.serve()
    wire = world.wire()

    @given(st.one_of(*[CALLS] * 4, VALUES).map(lambda v: json.dumps(v).encode()) | st.binary().map(lambda b: b"x" + b))
    def check(line):
        # Every location in a request stays in the scratch home: a generated "/" may well be writable.
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            if json.loads(line)["params"]["env"]["TMPDIR"].startswith(("/", "\\x2f")):
                return
        wire.send(line.replace(b"\n", b" ") + b"\n")
        while "method" in (answer := wire.read()):
            pass
        for each in answer if isinstance(answer, list) else [answer]:
            assert "result" in each or each["error"]["data"]["name"] != "internal", each
            json.dumps(each | {"id": None}, ensure_ascii=False).encode()  # valid text; the id is echoed as it came

    check()
