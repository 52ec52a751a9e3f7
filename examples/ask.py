"""Streams a model's answer to one question: ask.py MODEL QUESTION"""

import sys

import gander

model, question = sys.argv[1:]
with gander.LLM(model) as llm:
    for text in llm.stream(question):
        print(text, end="", flush=True)
print()
