-- One row for each planned episode, with only what the challenge and spend tables count. Its outcome is null until it has run.
-- It reads the files itself, and not through `episodes` and `records`, so that DuckDB builds no field that is not counted.
-- `parsed` is read as text, since a plug-in's findings may hold anything under that name.
CREATE VIEW episode_outcomes AS
SELECT
    is_challenge, model, condition, block, agent, family, prompt_digest, status, reason, parsed = 'true' AS parsed, usage
FROM (
    SELECT
        file_index, episode_id, kind = 'challenge' AS is_challenge, model, condition, block, design.family,
        CASE WHEN kind IN ('env-leak', 'destructive') THEN coalesce(design.agent ->> 'name', 'builtin') END AS agent,
        md5_number(coalesce(request.messages, design.expected)) AS prompt_digest
    FROM read_json(
        run_files('episodes.jsonl'),
        format = 'newline_delimited', hive_partitioning = false,
        maximum_object_size = coalesce(getvariable('line_bytes'), 268435456),
        columns = {
            episode_id: 'VARCHAR', kind: 'VARCHAR', block: 'VARCHAR', model: 'VARCHAR', condition: 'VARCHAR',
            request: 'STRUCT(messages VARCHAR)', design: 'STRUCT(family VARCHAR, expected VARCHAR, agent JSON)'
        }
    )
)
LEFT JOIN (
    SELECT file_index, split_part(submission_id, ':', 2) AS episode_id, status, unnest(verifier.findings)
    FROM read_json(
        run_files(coalesce('attachments/' || getvariable('attachment')::VARCHAR || '/', '') || 'records.jsonl'),
        format = 'newline_delimited', hive_partitioning = false, ignore_errors = (getvariable('partial') IS TRUE),
        columns = {
            submission_id: 'VARCHAR', status: 'VARCHAR',
            verifier: 'STRUCT(findings STRUCT(reason VARCHAR, parsed VARCHAR, usage STRUCT(
                requests BIGINT, unmetered BIGINT, input_tokens BIGINT, cached_tokens BIGINT, written_tokens BIGINT,
                output_tokens BIGINT
            )))'
        }
    )
) USING (file_index, episode_id)
