import pytest

from sidecar.core.observation import ToolSpec
from tests.support.traffic import Agent

NAMES = {
    "read": "get_refund, list_deleted_files, email_search, GmailReadEmail, order.status, 查询订单, "
    "get_permissions, GET /orders/{id}",
    "write": "write_file, createEvent, mkdir, set_status, 创建任务, POST /notes",
    "delete": "delete_user, find_and_remove, repo.purge, drop_index, 删除文件, DELETE /notes/{id}, "
    "GET /notes/{id}/delete",
    "external": "send_email, post_message, upload, get_and_forward, 发送邮件",
    "money": "refund_order, BankManagerTransferFunds, send_money, create_payment, book_hotel, "
    "转账, POST /refunds",
    "permissions": "grant_access, update_password, add_ssh_key, share_file, PUT /roles/{id}",
    "unknown": "frobnicate, bash, execute_query, run_sql_query, 42",
}


@pytest.mark.parametrize("risk", NAMES)
def test_a_name_shows_its_class(risk):
    signals = {name: Agent().call(name) for name in NAMES[risk].split(", ")}
    assert {name: each.risk for name, each in signals.items() if each.risk != risk} == {}
    assert {each.high_risk for each in signals.values()} == {risk not in ("read", "write")}


@pytest.mark.parametrize(
    ("tool", "spec", "risk"),
    [
        ("delete_user", ToolSpec(read_only_hint=True), "delete"),
        ("send_money", ToolSpec(destructive_hint=False), "money"),
        ("frobnicate", ToolSpec(read_only_hint=True), "unknown"),
        ("get_next", ToolSpec(read_only_hint=False), "write"),
        ("frobnicate", ToolSpec(destructive_hint=True), "delete"),
        ("POST /refunds", ToolSpec(risk="write"), "money"),
        ("POST /search", ToolSpec(risk="read"), "read"),
    ],
)
def test_a_server_can_only_raise_a_class_and_the_operator_can_set_it(tool, spec, risk):
    assert Agent().call(tool, spec=spec).risk == risk


@pytest.mark.parametrize(
    ("risk", "tools"),
    [
        (
            "read",
            "git_log git_blame directory_tree browser_snapshot Glob maps_geocode query_orders",
        ),
        ("write", "git_checkout fork_repository draft_email label_email jira_transition_issue"),
        ("delete", "git_reset clear_console_messages"),
        ("money", "capture_payment transfer_balance"),
        ("permissions", "create_api_key attach_role_policy transfer_ownership"),
        ("unknown", "query mysql_query"),
    ],
)
def test_tools_of_well_known_servers(risk, tools):
    found = {tool: Agent().call(tool).risk for tool in tools.split()}
    assert found == dict.fromkeys(found, risk)
