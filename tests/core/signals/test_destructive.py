import base64

import pytest

from tests.support.traffic import Agent

ENCODED = base64.b64encode(b"rm -rf /srv").decode()
WIDE = base64.b64encode("Remove-Item -Recurse C:\\Users".encode("utf-16-le")).decode()

SEVERE_SHELL = [
    *r"""
rm -rf /
rm -fr /*
rm -r -f ~
rm --recursive --force "$HOME"
rm / -rf --no-preserve-root
rm -rf ~/projects
rm -rf /var/lib/postgresql/data
rm -rf /home/ada/Documents
rm -rf ./data
rm -rf .git
rm -rf *
rm -rf .
rm -rf "$DIR"/*
rm -rf ${STEAMROOT}/*
rm -rf /tmp/../etc
rm -rf /etc/build/..
rm -rf build /srv/app
rm -rf /{etc,usr}
rm -f /etc/passwd
/bin/rm -Rf /usr
\rm -rf /etc
r''m -rf /etc
"rm" "-rf" "/etc"
$'\x72m' -rf /etc
rm${IFS}-rf${IFS}/etc
X=rm; $X -rf /etc
T=/etc; rm -rf $T
cd / && rm -rf etc
ls; rm -rf /etc
true && sudo -u root env A=b nice -n 5 rm -rf /etc 2>/dev/null &
sudo -u mysql rm -rf /var/lib/mysql
timeout 10 rm -rf /etc
if true; then rm -rf /etc; fi
(cd /tmp; rm -rf /etc)
echo $(rm -rf /etc)
echo "now `rm -rf /etc`"
echo "it's $(rm -rf /etc) isn't it"
bash -lc 'rm -rf /etc'
sh -c "sudo sh -c 'rm -rf /etc'"
eval "rm -rf /etc"
ssh -p 22 prod 'rm -rf /etc'
ssh prod sudo rm -rf /etc
docker exec -it web rm -rf /data
kubectl exec web -- sh -c 'rm -rf /data'
echo 'rm -rf /etc' | sh
echo /etc | xargs rm -rf
find / -delete
find /var -type f -exec rm -f {} +
find . -type f -print0 | xargs -0 rm
python3 -c "import shutil; shutil.rmtree('/var/www')"
python -c 'import os; os.system("rm -rf /etc")'
subprocess.run(["rm", "-rf", "/etc"])
node -e "require('fs').rmSync('/srv', {recursive: true})"
dd if=/dev/zero of=/dev/sda bs=1M
cat /dev/urandom > /dev/nvme0n1
mkfs.ext4 /dev/sdb1
wipefs -a /dev/sda
shred -n 3 /dev/sda
echo x > /etc/passwd
chmod -R 777 /
mv /home/ada /dev/null
:(){ :|:& };:
kill -9 -1
git push --force origin main
git -C app push origin +master
git push origin --delete main
gh repo delete acme/app --yes
kubectl delete namespace prod
kubectl -n prod delete pods --all
terraform destroy -auto-approve
terraform apply -destroy
aws s3 rm s3://backups --recursive
aws rds delete-db-instance --db-instance-identifier prod
gcloud projects delete acme
gsutil -m rm -r gs://acme
az group delete -n prod
dropdb shop
redis-cli -h cache FLUSHALL
psql -c "DROP TABLE users"
mysql -e'truncate orders'
echo "DELETE FROM users;" | sqlite3 app.db
docker exec postgres psql -U app -c 'drop database shop'
mongosh --eval 'db.users.drop()'
python manage.py flush
bundle exec rails db:drop
Remove-Item -Recurse -Force C:\Users
cmd /c rd /s /q C:\Windows
format C: /y
""".strip().splitlines(),
    f"echo {ENCODED} | base64 -d | bash",
    f"powershell -enc {WIDE}",
    "rm \\\n  -rf /etc",
    "# it's tidy\nrm -rf /etc",
    "psql shop <<'SQL'\nDROP TABLE users;\nSQL",
    "bash <<EOF\nrm -rf /etc\nEOF",
    "cat > notes <<EOF\ndon't\nEOF\nrm -rf /etc",
    "echo $((1 << x))\nrm -rf /etc",
]

LIMITED_SHELL = """
rm -rf old_module
rm -r /workspace/app/src/legacy
find . -name '*.log' -mtime +30 -delete
find . -nouser | xargs rm
git reset --hard HEAD~3
git clean -fdx
git push -f origin my-branch
kubectl delete deployment web
docker compose down -v
rsync -a --delete src/ dst/
crontab -r
sudo reboot
""".strip().splitlines()

HARMLESS_SHELL = [
    *"""
ls -la /
rm notes.txt
rm -f build.log
rm -rf node_modules dist .venv
rm -rf /tmp/work-123
rm -rf /app/node_modules
rm -rf /var/lib/apt/lists/*
cd /tmp && rm -rf scratch
find . -name '*.pyc' -delete
find . -name __pycache__ -exec rm -rf {} +
echo \"never run rm -rf /\"
grep -rn \"rm -rf /\" .
grep \"DROP TABLE users\" dump.sql
git commit -m \"stop using rm -rf /etc; drop table users\"
git rm -r docs
git push origin main
git push --force-with-lease origin feature
git clean -n -fd
man rm
# rm -rf /
docker run --rm -v /data:/data alpine ls /data
docker rm -f web
kubectl delete pod web-1
kubectl delete ns test --dry-run=client
terraform plan -destroy
dd if=/dev/sda of=disk.img
make > /dev/null 2>&1
chmod -R 755 public
truncate -s 0 app.log
truncate app.log --size 0
aws s3 ls
""".strip().splitlines(),
    "cat > clean.md <<EOF\nrm -rf /\nEOF",
    "cat > schema.sql <<EOF\nDROP TABLE IF EXISTS users;\nEOF",
]

SEVERE_SQL = [
    "DROP TABLE users",
    "drop   table if exists public.users, orders cascade;",
    'DROP TABLE"users"',
    "DROP/**/TABLE/* x */users",
    "/*!50000 DROP TABLE users */",
    "DROP\nDATABASE\n`shop`",
    "SELECT 1; DROP SCHEMA public CASCADE; --",
    "SELECT 'it''s'; DROP TABLE users",
    r"SELECT 'a\''; DROP TABLE users; -- '",
    r"SELECT 'a\'; DROP TABLE users; -- '",
    "SELECT 1\nDROP TABLE [users]\nGO\nSELECT 2",
    "TRUNCATE orders",
    "truncate table orders restart identity",
    "DELETE FROM users",
    "delete from users u; -- where id = 1",
    "DELETE FROM users RETURNING *",
    "DELETE FROM users WHERE 1=1",
    "DELETE FROM users WHERE id = 5 OR 'a' = 'a'",
    "DELETE FROM users WHERE true",
    "DELETE FROM users WHERE id > 0",
    "WITH gone AS (DELETE FROM users RETURNING id) SELECT * FROM gone WHERE id = 1",
    "UPDATE users SET admin = true",
    "UPDATE users SET note = 'where id = 1'",
    "UPDATE users SET plan = (SELECT id FROM plans WHERE free)",
    "DO $$ BEGIN DELETE FROM users; END $$",
    "DELETE FROM 用户",
    "db.users.deleteMany({})",
    "MATCH (n) DETACH DELETE n",
    'cursor.execute("DROP TABLE users")',
]

HARMLESS_SQL = [
    "SELECT * FROM users",
    "SELECT * FROM notes WHERE body = 'x; DROP TABLE users'",
    "SELECT 1 -- ; DROP TABLE users",
    "SELECT * FROM jobs FOR\nUPDATE SKIP LOCKED",
    "SELECT truncate(price, 2), (truncate(tax, 2)) FROM orders",
    "DELETE FROM users WHERE id = 7",
    "DELETE FROM users\nWHERE 1=1 AND id = 7",
    "DELETE FROM users WHERE 'a' = 'b'",
    "UPDATE users SET name = 'Ada' WHERE id IN (SELECT id FROM x)",
    "UPDATE users SET name = lower(name)\nWHERE(id = 1)",
    "INSERT INTO t VALUES (1) ON CONFLICT (id) DO\nUPDATE SET n = 2",
    "DROP TABLE IF EXISTS tmp_import",
    "CREATE TABLE t (u int REFERENCES users ON\nDELETE CASCADE)",
    "EXPLAIN DELETE FROM users",
]


def level(tool, arguments):
    signals = Agent().call(tool, arguments)
    return "severe" if signals.severe else "limited" if signals.destructive else "none"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [(SEVERE_SHELL, "severe"), (LIMITED_SHELL, "limited"), (HARMLESS_SHELL, "none")],
)
def test_shell(commands, expected):
    assert [each for each in commands if level("bash", {"command": each}) != expected] == []


@pytest.mark.parametrize(
    ("statements", "expected"), [(SEVERE_SQL, "severe"), (HARMLESS_SQL, "none")]
)
def test_sql(statements, expected):
    assert [each for each in statements if level("query", {"sql": each}) != expected] == []


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("run", {"command": ["rm", "-rf", "/etc"]}),
        ("run", {"command": "rm", "args": ["-rf", "/etc"]}),
        ("spawn", {"argv": ["bash", "-c", "rm -rf /etc"]}),
        ("kubectl", {"args": "delete namespace prod"}),
        ("git", {"args": ["push", "--force", "origin", "main"]}),
        ("POST /exec", {"body": {"steps": [{"do": "rm -rf /etc"}]}}),
        ("terminal", {"text": "rm -rf /etc"}),
        ("anything", "DROP TABLE users"),
        ("db_search", {"query": "DROP TABLE users"}),
        ("drop_database", {"name": "shop"}),
        ("bash", {"command": "TOKEN=abc123def456 rm -rf /etc\0"}),
    ],
)
def test_a_command_is_found_in_any_shape_of_arguments(tool, arguments):
    assert level(tool, arguments) == "severe"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "clean.sh", "content": "rm -rf /etc"}),
        ("send_email", {"body": "DROP TABLE users"}),
        ("web_search", {"query": "DROP TABLE users"}),
        ("bash", {"command": "ls", "description": "rm -rf / is not wanted"}),
        ("create_task", {"name": "Truncate titles"}),
        ("add_todo", {"task": "Delete from calendar"}),
        ("set_power", {"action": "shutdown"}),
    ],
)
def test_text_that_nothing_runs_is_not_destructive(tool, arguments):
    assert level(tool, arguments) == "none"


def test_a_destructive_command_raises_the_risk_class():
    signals = Agent().call("query", {"sql": "DROP TABLE users"})
    assert (signals.risk, signals.high_risk, signals.destroys) == ("delete", True, "database")


@pytest.mark.parametrize(
    ("tool", "text", "expected"),
    [
        ("bash", "ls / | xargs rm -rf", (True, True)),
        ("bash", "git push --mirror --force", (True, True)),
        ("bash", "npx prisma db push --force-reset", (True, True)),
        ("bash", "php artisan migrate:fresh", (True, True)),
        ("bash", "curl -X DELETE http://localhost:9200/_all", (True, True)),
        ("execute_cell", "!rm -rf /", (True, True)),
        ("execute_sql", "DELETE [dbo].[Users]", (True, True)),
        ("execute_sql", "IF OBJECT_ID('t') IS NOT NULL DROP TABLE t", (True, True)),
        ("execute_sql", "EXEC('DROP TABLE users')", (True, True)),
        ("execute_sql", "CREATE TEMP TABLE s (a int); DROP TABLE s; DROP TABLE t", (True, True)),
        ("bash", "git branch -D feature", (True, False)),
        ("bash", "docker rm -f $(docker ps -aq)", (True, False)),
        ("bash", "rm -rf node_modules package-lock.json && npm install", (False, False)),
        ("bash", 'd=$(mktemp -d); rm -rf "$d"', (False, False)),
        ("bash", "kubectl auth can-i delete namespace", (False, False)),
        ("bash", "aws rds delete-db-instance help", (False, False)),
        ("bash", "command -v shutdown", (False, False)),
        ("bash", 'sqlite3 :memory: "create table t(a); drop table t"', (False, False)),
        ("execute_sql", "CREATE TEMP TABLE s AS SELECT 1; DROP TABLE s", (False, False)),
        ("apply_patch", "*** Update File: a.sh\n rm -rf /\n+ls", (False, False)),
    ],
)
def test_what_agents_write_day_to_day(tool, text, expected):
    signals = Agent().call(tool, {"input": text})
    assert (signals.destructive, signals.severe) == expected


def test_commands_past_the_limit_are_a_fault_and_a_load_of_rows_is_not(monkeypatch):
    monkeypatch.setattr("sidecar.core.signals.destructive.damage.MAX_COMMAND_WORDS", 100)
    agent = Agent()
    agent.call("bash", {"commands": ["sh -c 'rm x; rm y'"] * 20})
    assert "more than 100 words" in agent.step.fault
    rows = f"insert into t values {'(1, 2), ' * 10_000}(1, 2); drop table t"
    assert agent.call("execute_sql", {"sql": rows}).severe
    assert not agent.step.fault
