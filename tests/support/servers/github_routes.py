"""Where github-mcp-server 1.10.1 puts its arguments in a URL: one request of each REST tool.

A key is a tool, or a tool and its method. `{name}` goes in as it is, `{name:escaped}` has each
segment escaped, and `{name:number}` is parsed first.
"""

import string
from urllib.parse import quote

REPO = "repos/{owner}/{repo}"
ISSUE = REPO + "/issues/{issue_number:number}"
PULL = REPO + "/pulls/{pullNumber:number}"
PROJECT = "orgs/{owner}/projectsV2/{project_number:number}"

ROUTES = {
    "actions_get get_workflow": f"GET {REPO}/actions/workflows/{{resource_id}}",
    "actions_list list_workflow_runs": f"GET {REPO}/actions/workflows/{{resource_id}}/runs",
    "actions_run_trigger run_workflow": f"POST {REPO}/actions/workflows/{{workflow_id}}/dispatches",
    "actions_run_trigger cancel_workflow_run": f"POST {REPO}/actions/runs/{{run_id:number}}/cancel",
    "add_issue_comment": f"POST {ISSUE}/comments",
    "add_issue_comment_reaction": f"POST {REPO}/issues/comments/{{comment_id:number}}/reactions",
    "add_issue_reaction": f"POST {ISSUE}/reactions",
    "add_pull_request_review_comment_reaction": (
        f"POST {REPO}/pulls/comments/{{comment_id:number}}/reactions"
    ),
    "add_reply_to_pull_request_comment": f"POST {PULL}/comments",
    "add_sub_issue": f"POST {ISSUE}/sub_issues",
    "create_branch": f"GET {REPO}/git/ref/heads/{{from_branch:escaped}}",
    "create_issue": f"POST {REPO}/issues",
    "create_or_update_file": f"PUT {REPO}/contents/{{path}}",
    "create_pull_request": f"POST {REPO}/pulls",
    "create_repository": "POST orgs/{organization}/repos",
    "delete_file": f"PATCH {REPO}/git/refs/heads/{{branch:escaped}}",
    "delete_repository": f"DELETE {REPO}",
    "dismiss_notification": "DELETE notifications/threads/{threadID}",
    "find_duplicate": f"GET {ISSUE}/semantically_similar",
    "fork_repository": f"POST {REPO}/forks",
    "get_code_quality_finding": f"GET {REPO}/code-quality/findings/{{findingNumber:number}}",
    "get_code_scanning_alert": f"GET {REPO}/code-scanning/alerts/{{alertNumber:number}}",
    "get_commit": f"GET {REPO}/commits/{{sha}}",
    "get_dependabot_alert": f"GET {REPO}/dependabot/alerts/{{alertNumber:number}}",
    "get_file_contents": f"GET {REPO}/contents/{{path:escaped}}",
    "get_gist": "GET gists/{gist_id}",
    "get_global_security_advisory": "GET advisories/{ghsaId}",
    "get_job_logs": f"GET {REPO}/actions/jobs/{{job_id:number}}/logs",
    "get_latest_release": f"GET {REPO}/releases/latest",
    "get_me": "GET user",
    "get_notification_details": "GET notifications/threads/{notificationID}",
    "get_release_by_tag": f"GET {REPO}/releases/tags/{{tag}}",
    "get_repository_tree": f"GET {REPO}/git/trees/{{tree_sha}}",
    "get_secret_scanning_alert": f"GET {REPO}/secret-scanning/alerts/{{alertNumber:number}}",
    "get_tag": f"GET {REPO}/git/ref/tags/{{tag:escaped}}",
    "issue_dependency_read get_blocking": f"GET {ISSUE}/dependencies/blocking",
    "issue_dependency_write add": f"POST {ISSUE}/dependencies/blocked_by",
    "issue_dependency_write remove": (
        "GET repos/{related_owner}/{related_repo}/issues/{related_issue_number:number}"
    ),
    "issue_read get": f"GET {ISSUE}",
    "issue_write create": f"POST {REPO}/issues",
    "issue_write update": f"PATCH {ISSUE}",
    "list_branches": f"GET {REPO}/branches",
    "list_code_scanning_alerts": f"GET {REPO}/code-scanning/alerts",
    "list_commits": f"GET {REPO}/commits",
    "list_dependabot_alerts": f"GET {REPO}/dependabot/alerts",
    "list_gists": "GET users/{username}/gists",
    "list_issue_types": f"GET {REPO}/issue-types",
    "list_notifications": f"GET {REPO}/notifications",
    "list_org_repository_security_advisories": "GET orgs/{org}/security-advisories",
    "list_pull_requests": f"GET {REPO}/pulls",
    "list_releases": f"GET {REPO}/releases",
    "list_repository_collaborators": f"GET {REPO}/collaborators",
    "list_repository_security_advisories": f"GET {REPO}/security-advisories",
    "list_secret_scanning_alerts": f"GET {REPO}/secret-scanning/alerts",
    "list_starred_repositories": "GET users/{username}/starred",
    "list_tags": f"GET {REPO}/tags",
    "manage_notification_subscription": (
        "DELETE notifications/threads/{notificationID}/subscription"
    ),
    "manage_repository_notification_subscription": f"DELETE {REPO}/subscription",
    "mark_all_notifications_read": f"PUT {REPO}/notifications",
    "merge_pull_request": f"PUT {PULL}/merge",
    "projects_get get_project": f"GET {PROJECT}",
    "projects_list list_project_items": f"GET {PROJECT}/items",
    "projects_write delete_project_item": f"DELETE {PROJECT}/items/{{item_id:number}}",
    "pull_request_read get": f"GET {PULL}",
    "push_files": f"PATCH {REPO}/git/refs/heads/{{branch:escaped}}",
    "remove_sub_issue": f"DELETE {ISSUE}/sub_issue",
    "reprioritize_sub_issue": f"PATCH {ISSUE}/sub_issues/priority",
    "request_copilot_review": f"POST {PULL}/requested_reviewers",
    "request_pull_request_reviewers": f"POST {PULL}/requested_reviewers",
    "star_repository": "PUT user/starred/{owner}/{repo}",
    "sub_issue_write add": f"POST {ISSUE}/sub_issues",
    "ui_get reviewers": f"GET {REPO}/collaborators",
    "unstar_repository": "DELETE user/starred/{owner}/{repo}",
    "update_gist": "PATCH gists/{gist_id}",
    "update_pull_request": f"PATCH {PULL}",
    "update_pull_request_branch": f"PUT {PULL}/update-branch",
    **{f"update_pull_request_{part}": f"PATCH {PULL}" for part in ("body", "state", "title")},
    **{
        f"update_issue_{part}": f"PATCH {ISSUE}"
        for part in ("assignees", "body", "labels", "milestone", "state", "title", "type")
    },
}


def fields(route):
    """The arguments in a route, each with how it goes in."""
    return {name: how for _, name, how, _ in string.Formatter().parse(route) if name}


def fill(route, arguments):
    """The verb and the relative URL."""
    ways = {"": str, "escaped": quote, "number": lambda value: str(int(value))}
    parts = string.Formatter().parse(route)
    text = "".join(
        fixed + (ways[how](arguments[name]) if name else "") for fixed, name, how, _ in parts
    )
    return text.split(" ", 1)
