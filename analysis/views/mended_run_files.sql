-- `run_files` for an attachment with corrected answers, whose own episodes.jsonl is read in the place of the run's.
CREATE MACRO run_files(name) AS
    list_transform(
        coalesce(getvariable('runs'), ['.']),
        lambda folder: folder || '/' || if(name = 'episodes.jsonl', 'attachments/' || getvariable('attachment') || '/', '') || name
    )
