"""Secrets in the places where tools and people put them, beside text that only looks so."""

import json

import pytest

from sidecar.core.redaction import Redactor

REDACTOR = Redactor(b"key")
SECRET = "Zq7Lm2Xv9Rt4Kp8Wn3Yb6Hc1Jd5Fg0Ss7"


@pytest.mark.parametrize(
    "place",
    [
        "X-RapidAPI-Key: {}",
        "sendgridApiKey={}",
        "STRIPE_KEY={}",
        "GH_PAT={}",
        'api_key: str = "{}"',
        "define('DB_PASSWORD', '{}');",
        'client.setApiKey("{}")',
        "password: |\n  {}",
        "| password | {} |",
        "用户名admin 密码{}",
        "https://x.test/weather?q=Oslo&appid={}",
        "https://x.test/?next=https%3A%2F%2Fy.test%2F%3Ftoken%3D{}",
        "https://x.test/open-apis/bot/v2/hook/{}",
        "jdbc:oracle:thin:scott/{}@db:1521/x",
        "app:{}@tcp(db:3306)/x",
        "curl -b 'sid={}' x.test",
        "root:$6$salt${}:19000:0:::",
        "bot 123456789:AA{}",
        "nvapi-{}",
        "tls.key: LS0tLS1CRUdJTiBQUklW{0}{0}",
    ],
)
def test_a_secret_is_found(place):
    assert SECRET not in REDACTOR.text(place.format(SECRET))


@pytest.mark.parametrize(
    "arguments",
    [{"element": "Password field", "text": "orchid"}, {"selector": "#password", "value": "orchid"}],
)
def test_what_a_browser_types_as_a_password_is_one(arguments):
    assert "orchid" not in json.dumps(REDACTOR.value(arguments))


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer YOUR_API_KEY",
        '"jsonwebtoken": "^9.0.2"',
        "--- PASS: TestLogin (0.00s)",
        "SELECT 1 WHERE token = :token",
        "/etc/passwd:root:x:0:0",
        'columns = ["password", "address_line_1"]',
        f"PUBLIC_KEY={SECRET}",
        "密码至少8位",
    ],
)
def test_ordinary_text_stays(text):
    assert REDACTOR.text(text) == text
