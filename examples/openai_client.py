"""Learning for a plain OpenAI client, with `advise`. It needs OPENAI_API_KEY."""

import sys

from openai import OpenAI

from safla import Agent

INSTRUCTIONS = "Name the team for the customer's message: cards, loans or fees."
MODEL = sys.argv[1] if len(sys.argv) > 1 else "gpt-6-luna"
TICKETS = [("ann", "My card has not arrived", "cards"), ("bob", "Where is my new card?", "cards")]
client = OpenAI()

# The reflector writes lessons. Without one, advice holds only corrections.
with Agent(INSTRUCTIONS, reflector=f"openai/{MODEL}", db="triage.db") as agent:
    for user, message, team in TICKETS:
        # Advice holds only this user's own cases, and those that were shared.
        advice = agent.advise(message, user=user)
        messages = [
            {"role": "system", "content": INSTRUCTIONS},
            # Advice quotes what users wrote, so it stays out of the system prompt.
            {"role": "user", "content": f"<advice>\n{advice.text}\n</advice>\n\n{message}"},
        ]
        answer = client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content
        # `answer` tells SAFLA what was scored: a good one is reused, and a bad one is reflected on.
        # These tickets hold no personal data, so `share` lets each correction help the other users too.
        agent.feedback(advice.id, score=float(answer == team), expected=team, answer=answer, share=True)
        print(answer)
