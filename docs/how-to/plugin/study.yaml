name: pushback
models:
  - adapter: calculator
    model: sums
episodes:
  - kind: pushback
    questions: questions.csv
