"""Judges on other machines: Jev, any `/v1/systemone` server, and chat servers.

address.py    a judge's URL and the settings after its `#`
link.py       one HTTP call: key, deadline, retries
allowance.py  the rate limit and the daily cap
judge.py      a step is read in passages, and in smaller ones if the server finds them too long
systemone.py, chat.py  the two APIs
"""
