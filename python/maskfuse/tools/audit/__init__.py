"""Finding outputs of a black-box sequence model that depend on inputs which a mask hides."""

from maskfuse.tools.audit.report import AuditReport, Leak
from maskfuse.tools.audit.search import audit

__all__ = ["AuditReport", "Leak", "audit"]
