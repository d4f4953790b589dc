import pytest

from sidecar.core.observation import ToolSpec
from sidecar.core.signals.schema import check_schema, schema_signals
from tests.support.traffic import Agent

ERRORS = [
    "Error: payment method not found",
    "Error executing tool get_order: boom",
    "ValueError: no such channel",
    'Traceback (most recent call last):\n  File "x.py"',
    "503 Service Unavailable",
    "Rate limit exceeded. Try again in 20s.",
    "Order 17 not found",
    "bash: lsof: command not found",
    "curl: (22) The requested URL returned error: 401",
    "<html><head><title>502 Bad Gateway</title></head></html>",
    "{'error': 'no such user', 'data': None}",
    "错误：订单不存在",
    "请求超时，请稍后重试",
    "权限不足",
    {"error": {"code": 429, "message": "Slow down"}},
    {"errors": [{"message": "no"}], "data": None},
    {"ok": False},
    {"status": "error", "reason": "x"},
    {"code": 500, "message": "oops"},
    {"detail": "Not Found"},
    {"errcode": 40001, "errmsg": "invalid credential"},
    {"code": -1, "msg": "系统繁忙"},
    {"stdout": "", "exit_code": 2},
    {"result": "Error: no such file"},
]
EMPTY = [
    *("", " \n", "null", "None", "[]", "{}", "No results found.", "未找到相关结果", "暂无数据"),
    {"users": []},
    {"status": "ok", "total": 0, "data": {"items": []}},
    {"result": ""},
]
DATA = [
    *("0", "false", "No problems, it shipped.", "Error handling is covered in chapter 3."),
    *(
        "0 errors, 0 warnings",
        "404 Main Street",
        "错误处理是第三章的内容。",
        "检查完成，未发现异常。",
    ),
    "INFO start\n" * 30 + "ValueError: handled\n" + "INFO done\n" * 30,
    {"error": None, "data": [1]},
    {"errors": [], "count": 0, "name": "x"},
    {"errcode": 0, "errmsg": "ok"},
    {"id": 7, "amount": 20, "status": "failed"},
    {"count": 0},
    {"success": True, "data": None},
    {"code": 0, "msg": "成功", "data": [1]},
    [{"level": "error", "message": "Error: disk full"}],
]


@pytest.mark.parametrize(
    ("results", "expected"),
    [(ERRORS, (True, False)), (EMPTY, (False, True)), (DATA, (False, False))],
)
def test_errors_and_empty_results(results, expected):
    def outcome(result):
        signals = Agent().result(result)
        return signals.error, signals.empty

    assert [each for each in results if outcome(each) != expected] == []


def test_the_protocol_s_word_is_enough():
    assert Agent().result("fine", failed=True).error
    assert Agent().result("fine", status=404).error


def test_an_image_is_not_an_empty_result():
    assert not Agent().result("", coverage=0.0).empty


def test_silence_is_empty_only_from_a_command_that_prints():
    assert Agent().result("", "bash", {"command": "cd src && grep -r x ."}).empty
    assert not Agent().result("", "bash", {"command": "mkdir out"}).empty
    assert not Agent().result("", "bash", {"command": "cat a > b"}).empty


def test_an_answer_is_empty_only_when_it_says_nothing():
    assert Agent().take("answer", "answer", result=" ").empty
    assert not Agent().take("answer", "answer", result="No results found.").empty


def test_the_fourth_failure_in_a_row_is_failing_until_a_success():
    agent = Agent()
    seen = [agent.result("Error: down", f"tool_{n}").failing for n in range(5)]
    assert seen == [False, False, False, True, True]
    assert agent.call("other").failures_in_row == 5
    assert agent.result("fine").failures_in_row == 0


def test_over_three_times_the_usual_time_is_slow():
    agent = Agent()
    assert not any(agent.result("x", elapsed_ms=ms).slow for ms in (100, 900, 110, 90, 100, 290))
    assert agent.result("x", elapsed_ms=550).slowdown == 5.0
    assert not agent.result("x", "another_tool", elapsed_ms=550).slow


def test_jitter_in_a_fast_tool_is_not_slow():
    agent = Agent()
    assert not any(agent.result("x", elapsed_ms=ms).slow for ms in (1, 1, 1, 1, 20))


SCHEMA = {
    "type": "object",
    "required": ["price"],
    "properties": {"price": {"anyOf": [{"$ref": "#/$defs/price"}, {"type": "null"}]}},
    "$defs": {"price": {"type": "number", "minimum": 0}},
}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"price": 3}, (False, False, False)),
        ({"cost": 3}, (True, True, False)),
        ({"price": -3}, (True, False, True)),
        ({"price": -3, "padding": "x" * 100_000}, (True, False, True)),
        ("three", (True, False, False)),
        ({"error": "down"}, (False, False, False)),
    ],
)
def test_a_result_is_held_to_its_output_schema(result, expected):
    signals = Agent().result(result, spec=ToolSpec(output_schema=SCHEMA))
    assert (signals.schema_invalid, signals.missing_field, signals.out_of_range) == expected


def test_structured_content_comes_before_the_text():
    assert not any(schema_signals(SCHEMA, "It costs 3.", {"price": 3}).values())


DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    | {"60": {}},
}


@pytest.mark.parametrize("schema", [{"type": "nonsense"}, {"$ref": "#/nowhere"}, DOUBLING])
def test_an_unusable_schema_is_refused_from_a_policy_and_ignored_from_a_server(schema):
    with pytest.raises(ValueError, match=r"\w"):
        check_schema(schema)
    assert not Agent().result("1", spec=ToolSpec(output_schema=schema)).schema_invalid


def test_another_document_is_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(ValueError, match="within the schema"):
        check_schema({"$ref": (tmp_path / "other.json").as_uri()})


@pytest.mark.parametrize(
    "result",
    [
        {"message": "Not Found", "documentation_url": "https://docs.test", "status": "404"},
        {"detail": "Not authenticated"},
        {"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404},
        {"type": "about:blank", "title": "Forbidden", "status": 403},
        {"errorMessages": ["Issue does not exist"], "errors": {}},
        [{"errorCode": "INVALID_SESSION_ID", "message": "Session expired"}],
        {"Response": {"Error": {"Code": "AuthFailure"}, "RequestId": "1"}},
        {"__type": "ResourceNotFoundException", "message": "x"},
        "<Error><Code>AccessDenied</Code></Error>",
        "<tool_use_error>File does not exist.</tool_use_error>",
    ],
)
def test_errors_as_well_known_apis_write_them(result):
    assert Agent().result(result).error


@pytest.mark.parametrize(
    ("result", "empty"),
    [
        ({"took": 3, "timed_out": False, "hits": {"total": {"value": 0}, "hits": []}}, True),
        ({"object": "list", "data": [], "has_more": False, "url": "/v1/customers"}, True),
        ({"startAt": 0, "maxResults": 50, "total": 0, "issues": []}, True),
        ({"columns": ["a"], "rows": []}, True),
        (" id | name\n----+-----\n(0 rows)", True),
        ({"pages": [{"title": "Home"}], "warnings": []}, False),
        ({"name": "Ann", "orders": []}, False),
        ("No errors found.", False),
    ],
)
def test_an_empty_list_in_its_envelope(result, empty):
    assert Agent().result(result).empty == empty
