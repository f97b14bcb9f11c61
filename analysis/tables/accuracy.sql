-- How often the replies of a whole block are right: a challenge block, or a determinism block with expected answers.
-- Each episode that got its replies weighs the same, so this is the accuracy for the block's own mix of families.
-- An `unanswered` reply was cut or holds no answer. It is not a wrong answer, so the upper end of the 95% Wilson interval
-- counts it as right. The interval's sample size is the number of distinct prompts. Claims that need no model are left out.
WITH graded AS (
    SELECT
        model, condition, block, NULL::VARCHAR AS contrast, family, prompt_digest::UHUGEINT AS prompt, status,
        status <> 'ROUTE_ERROR' AS whole, 1 AS sent, (status = 'ABSTAINED')::INTEGER AS missing,
        (status = 'PROVEN')::INTEGER AS hits
    FROM episode_outcomes
    WHERE is_challenge AND model <> 'none'
    UNION ALL
    SELECT
        model, condition, block, contrast, family, md5_number(prompt_digest)::UHUGEINT, status, whole,
        len(answers), len(answers) - list_count(answers), len([answer FOR answer IN answers IF answer = expected_answer])
    FROM (
        SELECT *, flatten([arm.answers FOR arm IN arms]) AS answers
        FROM determinism_episodes
        WHERE has_expected AND contrast_kind <> 'prefill'
    )
),
counted AS (
    SELECT
        model, condition, block, contrast,
        count(DISTINCT coalesce(family, '')) AS families,
        count(*) AS planned,
        count(*) FILTER (whole AND missing < sent) AS scored,
        count(*) FILTER (whole AND (missing < sent) IS NOT TRUE) AS abstained,
        count(*) FILTER (NOT whole) AS errored,
        count(*) FILTER (status IS NULL) AS unrun,
        coalesce(sum(sent) FILTER (whole), 0)::BIGINT AS replies,
        coalesce(sum(missing) FILTER (whole), 0)::BIGINT AS unanswered,
        coalesce(sum(hits) FILTER (whole), 0)::BIGINT AS correct,
        count(DISTINCT prompt) FILTER (whole) AS prompts
    FROM graded
    GROUP BY ALL
)
SELECT
    * EXCLUDE (prompts, size),
    round(correct / size, 4) AS accuracy,
    wilson(correct / size, prompts, -1) AS accuracy_low,
    wilson((correct + unanswered) / size, prompts, 1) AS accuracy_high
FROM (SELECT *, CASE WHEN scored > 0 THEN replies END AS size FROM counted)
ORDER BY model, condition, block, contrast
