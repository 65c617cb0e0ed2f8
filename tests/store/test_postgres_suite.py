"""One store suite for both engines: these tests run on SQLite in their own files, and here again
on PostgreSQL. Between them they write every table."""

import os
import subprocess
import sys

import pytest

from support.harness import ROOT
from support.postgres import psql, run

SUITE = {
    "monitor/test_alerts.py": [
        "a_flood_from_many_agents_and_processes_is_one_alert_that_lasts",
        "an_acknowledged_alert_is_closed_and_recorded_and_the_next_sign_is_new",
        "the_command_lists_and_acknowledges_and_escapes_stay_text",
    ],
    "monitor/test_alert_outcomes.py": [
        "an_alert_follows_its_question_to_the_call_that_went_through",
        "a_question_that_can_no_longer_be_answered_holds_nothing",
    ],
    "records/test_routes.py": ["a_later_note_does_not_replace_those_who_caused_a_denial"],
    "calls/test_answer_routes.py": [
        "a_yes_for_the_run_covers_its_value_and_the_questions_that_wait_for_it",
        "always_holds_for_one_user_until_it_is_forgotten",
        "a_picked_value_is_vouched_for_in_its_run_alone",
        "a_teammates_result_vouches_once_its_report_is_opened",
        "an_answer_holds_on_another_process_after_a_crash_and_an_archive",
    ],
    "calls/test_approvals.py": [
        "an_approved_call_passes_once",
        "a_revoked_agents_questions_and_approvals_go_with_it",
        "a_run_can_put_only_so_many_questions_to_a_person",
    ],
    "calls/test_conversation_questions.py": [
        "a_no_stands_until_the_model_is_told_and_the_user_speaks_again",
        "questions_that_the_user_passed_over_give_way_to_new_ones",
    ],
    "calls/test_users.py": [
        "a_users_records_are_paged_across_their_runs",
        "a_limited_approver_finds_nothing_of_other_users",
    ],
    "policy/test_user_budgets.py": [
        "racing_runs_in_two_processes_get_exactly_each_users_budget",
        "totals_count_for_the_user_in_whatever_order_they_are_written",
    ],
    "calls/test_questions.py": ["a_question_names_what_an_ancestor_read_before_the_spawn"],
    "clients/test_hook_door.py": ["the_gateway_judges_a_call_as_the_agent_that_the_hook_saw"],
    "records/test_archive.py": ["old_records_move_to_the_file_and_a_live_run_carries_on"],
    "policy/test_budgets.py": ["max_total_sums_every_place_that_its_selector_names"],
    "monitor/test_console.py": [
        "a_link_logs_in_only_one_of_all_who_open_it",
        "a_session_holds_on_another_process_until_its_logout",
        "a_long_call_can_be_approved_only_where_all_of_it_is_shown",
        "runs_alerts_and_approvals_are_paged",
        "every_answer_has_the_headers",
    ],
    "console/test_console_answers.py": [
        "a_limited_approver_gets_nothing_of_other_users",
        "the_history_is_paged_and_tells_what_became_of_each_call",
    ],
    "console/test_console_search.py": [
        "each_combination_of_filters_finds_the_records_that_the_log_has",
        "runs_are_found_by_words_role_user_and_time",
        "an_agents_page_has_its_calls_and_what_marked_and_narrowed_it",
        "archived_records_leave_the_totals",
    ],
    "gateway/test_gateway_catalog.py": ["accepting_one_change_does_not_accept_the_next"],
    "gateway/test_run_secrets.py": ["a_resume_replaces_the_token_in_every_process"],
    "content/test_handles.py": ["a_handle_works_only_for_the_agent_that_was_given_it"],
    "messages/test_inbox.py": [
        "envelopes_wait_in_order_until_they_are_opened",
        "a_crash_loses_no_message_limit_or_open_request",
    ],
    "agents/test_large_policies.py": ["named_layers_bind_after_a_restart_under_a_wider_policy"],
    "agents/test_lifetimes.py": ["revoking_a_run_spares_other_runs_and_can_be_repeated"],
    "records/test_log.py": [
        "pages_join_up_to_the_whole",
        "a_trace_draws_the_causes_and_the_effects_of_a_record",
        "a_later_turn_is_drawn_once",
    ],
    "sdk/test_sdk_conversations.py": ["requests_at_once_share_one_run_and_one_member"],
    "messages/test_memory.py": [
        "a_read_gives_the_value_and_its_writer",
        "a_value_carries_the_limits_that_its_writer_had_taken_on",
    ],
    "messages/test_reports.py": [
        "a_restart_forgets_no_writer",
        "text_keeps_its_writer_through_a_sandbox_that_copies_it",
    ],
    "monitor/test_novelty.py": ["a_novelty_joins_the_baseline_only_once_it_is_acknowledged"],
    "agents/test_operators.py": ["the_record_names_who_approved", "a_name_is_never_used_again"],
    "monitor/test_telemetry.py": ["promtool_accepts_the_metrics_and_they_count_what_happened"],
    "content/test_vouching.py": [
        "a_result_vouches_down_the_tree_only_and_outlasts_a_restart",
    ],
    "monitor/test_health.py": ["a_runtime_that_can_record_is_ready"],
    "monitor/test_webhook.py": ["an_alert_arrives_signed"],
}
UNWRITTEN = "SELECT relname FROM pg_stat_user_tables GROUP BY 1 HAVING sum(n_tup_ins) = 0"


@pytest.mark.timeout(600)
def test_the_store_suite_passes_on_postgresql(postgres, tmp_path):
    run("createdb", "--maintenance-db", postgres.url, "suite")
    database = postgres.url.removesuffix("postgres") + "suite"
    tests = [f"tests/{file}::test_{name}" for file in SUITE for name in SUITE[file]]
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "suite"]
    env = os.environ | {"LEASTWISE_TEST_POSTGRES": database}
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, *tests], cwd=ROOT, env=env, check=True
    )
    assert psql(database, "SELECT count(*) FROM pg_stat_user_tables") != ["0"]
    assert psql(database, UNWRITTEN) == []
