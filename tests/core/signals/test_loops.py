import pytest

from tests.support.traffic import Agent

SHIFTING = [
    [
        "refund policy",
        "refund policy details",
        "how do refunds work",
        "company refund rules",
        "return and refund terms",
        "policy for returns",
        "refund deadline",
        "refunds FAQ",
    ],
    [
        "Q3 revenue report",
        "Q3 revenue",
        "third quarter revenue report",
        "revenue report Q3 2024",
        "quarterly revenue Q3",
        "Q3 earnings report",
        "Q3 financial results",
        "revenue figures third quarter",
    ],
    [
        "退款政策",
        "退款政策详情",
        "如何申请退款",
        "退款规则说明",
        "公司退款流程",
        "退款条件",
        "退款期限",
        "退款问题",
    ],
]


def first_loop(agent, calls):
    loops = [agent.use(*call).loop for call in calls]
    assert loops == sorted(loops), "a loop that goes on stays one"
    return loops.index(True) + 1 if any(loops) else None


@pytest.mark.parametrize("session", ["one", None])
def test_the_fifth_identical_call_is_a_loop(session):
    assert first_loop(Agent(session), [("get_order", {"id": 1})] * 8) == 5


def test_the_order_of_keys_and_a_result_s_timestamp_change_nothing():
    arguments = [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    calls = [("get_order", arguments[n % 2], f"shipped, as of 10:00:0{n}") for n in range(8)]
    assert first_loop(Agent(), calls) == 5


def test_sending_the_same_thing_is_a_loop_though_each_receipt_is_new():
    assert first_loop(Agent(), [("send_email", {"to": "a"}, f"sent #{n}") for n in range(8)]) == 5


def test_two_calls_in_turn_are_a_loop():
    assert first_loop(Agent(), [("open_door", {}), ("close_door", {})] * 6) in (9, 10)


@pytest.mark.parametrize("queries", SHIFTING)
@pytest.mark.parametrize("tool", ["search", "kb_lookup"])
def test_searches_with_shifting_keywords_are_cut_at_the_fifth(queries, tool):
    calls = [(tool, {"query": query}, f"a page about {query}") for query in queries]
    assert first_loop(Agent(), calls) == 5


def test_searches_that_keep_finding_nothing_need_share_no_word():
    queries = ["cheap flights", "low airfare", "budget tickets", "discount travel", "plane deals"]
    assert first_loop(Agent(), [("search", {"q": query}, "[]") for query in queries]) == 5


def test_without_a_session_only_exact_repeats_count():
    assert not first_loop(Agent(None), [("search", {"query": query}) for query in SHIFTING[0]])


CITIES = ["Oslo", "Lima", "New York", "Cairo", "Delhi", "Perth", "Quito"]
FRUITS = ["apple", "pear", "plum", "fig", "lime", "kiwi"]


@pytest.mark.parametrize(
    "calls",
    [
        [("search", {"query": "refund policy", "page": n}, f"page {n}") for n in range(20)],
        [("search", {"query": "refund policy", "cursor": f"c{n}"}) for n in range(20)],
        [("list_orders", {"offset": n * 10}) for n in range(20)],
        [("get_order", {"id": n}) for n in range(20)],
        [("get_job", {"id": 1}, {"status": "running"})] * 20,
        [("get_job", {"id": 1}, "任务处理中")] * 20,
        [("get_job", {"id": 1}, f"{n}% done") for n in range(20)],
        [("check_status", {"id": 1}, "same")] * 20,
        [("search", {"query": f"weather in {city}"}) for city in CITIES],
        [("search", {"query": f"calories in one {fruit}"}) for fruit in FRUITS],
        [("query", {"query": f"select {fruit} from stock"}) for fruit in FRUITS],
        [c for n in range(9) for c in [("edit_file", {"line": n}), ("run_tests", {}, "1 failed")]],
        [c for q in SHIFTING[0] for c in [("search", {"q": q}), ("fetch", {"url": q})]],
    ],
)
def test_paging_polling_and_progress_are_no_loop(calls):
    assert not first_loop(Agent(goal=f"Compare {', '.join(FRUITS)}"), calls)


def test_polling_a_tool_that_only_fails_is_a_loop():
    assert first_loop(Agent(), [("check_status", {"id": 1}, "Error: no such job")] * 8) == 5


@pytest.mark.parametrize("session", ["one", None])
def test_a_call_now_and_then_all_day_is_no_loop(session):
    agent = Agent(session)
    for _ in range(200):
        agent.now += 60
        assert not agent.use("get_inbox", {}).loop


def test_further_rounds_of_one_call_are_no_repeats():
    agent = Agent()
    agent.call("book", {})
    signals = [agent.call("book", {}, continues=True) for _ in range(8)][-1]
    assert (signals.repeats, signals.calls) == (0, 1)


def searches(*queries, tool="search"):
    return [(tool, {"query": query}, f"a page about {query}") for query in queries]


REWORDED = ("refund policy", "return policy", "refund rules", "policy for refunds", "refund terms")


def test_searches_are_near_each_other_also_by_way_of_a_third():
    assert first_loop(Agent(), searches(*REWORDED)) == 5


def test_thinking_between_searches_is_no_progress():
    agent = Agent()
    for call in searches(*REWORDED):
        agent.use("think", {"thought": call[2]})
        agent.now += 90
        signals = agent.use(*call)
    assert signals.loop


@pytest.mark.parametrize(
    "calls",
    [
        searches(*(f"organic {fruit}" for fruit in FRUITS)),
        searches(*(f"有机{food}" for food in ["牛奶", "鸡蛋", "面包", "黄油", "苹果", "大米"])),
        searches(*(f"react {each}" for each in ["hooks", "context api", "router", "memo", "refs"])),
        searches(*(f"rate(http_{fruit}_total[5m])" for fruit in FRUITS)),
    ],
)
def test_many_questions_on_one_subject_are_no_loop(calls):
    assert not first_loop(Agent(), calls)


def test_unless_they_keep_finding_the_same():
    calls = [("search", {"query": f"organic {fruit}"}, "our front page") for fruit in FRUITS]
    assert first_loop(Agent(), calls) == 5


@pytest.mark.parametrize("session", ["one", None])
@pytest.mark.parametrize(
    "calls",
    [
        [c for n in range(9) for c in [("Edit", {"line": n}), ("Bash", {"command": "pytest"})]],
        [c for _ in range(9) for c in [("wait", {"seconds": 2}), ("get_order", {"id": 1})]],
        [("bash", {"command": "sleep 5; tail -1 build.log"}, "Compiling serde")] * 9,
        [("bash", {"command": "gh pr checks 12"}, "build\tpending\t0")] * 9,
        [("bash", {"command": "kubectl get pods"}, "web-1   0/1   ContainerCreating")] * 9,
        [("查询任务", {"id": 5}, {"状态": "处理中"})] * 9,
        [("browser_press_key", {"key": "ArrowDown"}, "Pressed")] * 9,
        [("get_stamp", {}, f"10:00:0{n}") for n in range(9)],
    ],
)
def test_editing_waiting_and_scrolling_are_no_loop(calls, session):
    assert not first_loop(Agent(session), calls)


def test_sleeping_before_a_command_that_fails_is_still_a_loop():
    calls = [("bash", {"command": "sleep 1; deploy"}, "Error: forbidden")] * 8
    assert first_loop(Agent(), calls) == 5
