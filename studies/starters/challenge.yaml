# How many questions does the model answer correctly?
name: $name
models:
$model
episodes:
  - kind: challenge
    # Your questions, in CSV, JSON lines or Parquet, or at an hf:// address.
    tasks: $data
    answer: choice           # multiple choice. Also: last_number, boxed, or {regex: PATTERN}
    examples: 2              # show two solved rows before each question, never the question itself
    stop: ["\n\n"]           # end a reply at a blank line. Remove this for a model that reasons
    max_tokens: 32           # a reply that is cut here is counted apart, and not as wrong
    family: "{{subject}}"    # tables have a row for each value of this column
