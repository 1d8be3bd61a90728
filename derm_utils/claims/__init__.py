"""Published values, verdicts and the arithmetic audit."""

lazy from derm_utils.claims.audit.findings import INCONSISTENT, Finding, audit_metrics
lazy from derm_utils.claims.audit.matrices import ClassCounts
lazy from derm_utils.claims.audit.published import AuditResult, audit_claims
lazy from derm_utils.claims.audit.reported import parse_reported_metrics
lazy from derm_utils.claims.deviations import list_data_deviations, list_deviations
lazy from derm_utils.claims.gains import estimate_auc_gain, estimate_gain, judge_gain
lazy from derm_utils.claims.headlines import compute_claims, get_lead_claims, list_papers
lazy from derm_utils.claims.papers import Paper, load_paper
lazy from derm_utils.claims.rules import TOLERANCES, get_tolerance
lazy from derm_utils.claims.training_checks import check_adversarial_training, check_tuner
lazy from derm_utils.claims.validity import check_above_chance
lazy from derm_utils.claims.verdicts import compare_with_published, load_published_claims

__all__ = [
    "AuditResult",
    "ClassCounts",
    "Finding",
    "INCONSISTENT",
    "Paper",
    "TOLERANCES",
    "audit_claims",
    "audit_metrics",
    "check_above_chance",
    "check_adversarial_training",
    "check_tuner",
    "compare_with_published",
    "compute_claims",
    "estimate_auc_gain",
    "estimate_gain",
    "get_lead_claims",
    "get_tolerance",
    "judge_gain",
    "list_data_deviations",
    "list_deviations",
    "list_papers",
    "load_paper",
    "load_published_claims",
    "parse_reported_metrics",
]
