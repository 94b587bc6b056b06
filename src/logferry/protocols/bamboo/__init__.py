"""Bamboo point-2-point: any part of any log, between two endpoints. See docs/spec/bamboo.md.

Start at `session.py`.
"""

from logferry.formats.bamboo import Entry, LogKey
from logferry.protocols.bamboo import events
from logferry.protocols.bamboo.control import Reason
from logferry.protocols.bamboo.endpoint import Endpoint
from logferry.protocols.bamboo.request import Request
from logferry.protocols.bamboo.session import Session
from logferry.protocols.bamboo.terms import ALL, NOTIFY, Held, Interest, Range, Setup

__all__ = [
    "ALL",
    "NOTIFY",
    "Endpoint",
    "Entry",
    "Held",
    "Interest",
    "LogKey",
    "Range",
    "Reason",
    "Request",
    "Session",
    "Setup",
    "events",
]
