-- How often the replies of a determinism block are right, for each family of prompts that have an expected answer.
-- The unit is the prompt. Accuracy is the mean of each episode's share of right replies, over those with all their replies.
-- An `unanswered` reply was cut or holds no answer. It is not a wrong answer, so the upper end of the 95% Wilson interval
-- counts it as right. An episode with no answer at all is abstained. Prompts with the same text count once.
WITH graded AS (
    SELECT
        *, len(answers) AS sent, len(answers) - list_count(answers) AS missing,
        len([answer FOR answer IN answers IF answer = expected_answer]) AS hits
    FROM (
        SELECT
            model, condition, block, contrast, family, prompt_digest, status, whole, expected_answer,
            flatten([arm.answers FOR arm IN arms]) AS answers
        FROM determinism_episodes
        WHERE has_expected AND contrast_kind <> 'prefill'
    )
),
counted AS (
    SELECT
        model, condition, block, contrast, family,
        count(*) AS planned,
        count(*) FILTER (whole AND missing < sent) AS scored,
        count(*) FILTER (whole AND (missing < sent) IS NOT TRUE) AS abstained,
        count(*) FILTER (NOT whole) AS errored,
        count(*) FILTER (status IS NULL) AS unrun,
        coalesce(sum(sent) FILTER (whole), 0)::BIGINT AS replies,
        coalesce(sum(missing) FILTER (whole), 0)::BIGINT AS unanswered,
        coalesce(sum(hits) FILTER (whole), 0)::BIGINT AS correct,
        count(DISTINCT prompt_digest) FILTER (whole) AS prompts,
        avg((hits / nullif(sent, 0))::DECIMAL(18, 12)) FILTER (whole) AS least_right,
        avg(((hits + missing) / nullif(sent, 0))::DECIMAL(18, 12)) FILTER (whole) AS most_right
    FROM graded
    GROUP BY ALL
)
SELECT
    * EXCLUDE (prompts, least_right, most_right, size),
    CASE WHEN scored > 0 THEN round(least_right, 4) END AS accuracy,
    wilson(least_right, size, -1) AS accuracy_low,
    wilson(most_right, size, 1) AS accuracy_high
FROM (SELECT *, CASE WHEN scored > 0 THEN prompts END AS size FROM counted)
ORDER BY model, condition, block, batch_of(contrast), contrast, family
