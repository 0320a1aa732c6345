"""Finding outputs of a black-box sequence model that depend on inputs which a mask hides."""

from maskfuse._audit.report import AuditReport, Leak
from maskfuse._audit.search import audit

__all__ = ["AuditReport", "Leak", "audit"]
