import pytest
from worlds import model, prompts

from safla.learning.copying import Shown, copied

PUBLIC = ["Route each ticket of Acme Bank. Write to help@acme.example.", "lost_or_stolen_card, apple_pay, form-1099"]
STORY = "My landlord emptied our joint account while I was in hospital last spring"


@pytest.mark.parametrize(
    ("shown", "written", "what"),
    [
        (Shown(STORY), "If the LANDLORD emptied our joint-account, while away, say fraud.", "a passage"),
        (Shown("Zebulon sold his passport"), 'Send "zebulon sold his passport" to cards.', "a passage"),
        (Shown("hello", expected=STORY), f"Reply: {STORY}", "a passage"),
        (Shown("hello", notes=[STORY]), "Mind a landlord emptied our joint account while away.", "a passage"),
        (Shown("hello", notes=[" ".join("abcdefghjklnopqr")]), " ".join("abcdefghjklnopqr"), "a passage"),
        (Shown("我的房东在我住院期间取走了账户里所有的钱"), "如果房东在我住院期间取走了账户就转给风控", "a passage"),
        (Shown("入院中に大家が口座のお金を全部引き出しました"), "大家が口座のお金を全部引き出したら調査", "a passage"),
        (Shown("เจ้าของบ้านถอนเงินทั้งหมดจากบัญชีของฉันเมื่อวาน"), "ถ้าเจ้าของบ้านถอนเงินทั้งหมดจากบัญชีให้ส่งต่อ", "a passage"),
        (Shown("Mi casero vació nuestra cuenta común ayer"), "Si mi casero vacio nuestra cuenta comun", "a passage"),
        (Shown("I am Ann.Lee@example.org, hello"), "Send ann.lee@example.org to loans.", "an identifier"),
        (Shown("请联系li@example.cn谢谢"), "把li@example.cn转给账单组", "an identifier"),
        (Shown("订单88123没到"), "Order 88123 is late.", "an identifier"),
        (Shown("Where is order #4417?"), "Order 4417 goes to shipping.", "an identifier"),
        (Shown("Booking XK-7Q29 failed"), "Refund xk7q29.", "an identifier"),
        (Shown("Ring (555) 010-2938"), "Calls from 5550102938 are urgent.", "an identifier"),
        (Shown("Card 4111 1111 1111 8372"), "The card that ends in 8372 is blocked.", "an identifier"),
        (Shown("See https://files.example/u/ann"), "Open https://files.example/u/ann.", "an identifier"),
        (Shown("hello", notes=["Send 77120 to loans"]), "Send 77120 to loans", "an identifier"),
        (Shown("hello", expected="ann@example.org"), "Answer ann@example.org.", "an identifier"),
        (Shown("hello", answer="lookup → account 5529301"), "Look up 5529301 first.", "an identifier"),
        (Shown("This is Zebulon Quixote again"), "Send Zebulon Quixote to loans.", "a name"),
        (Shown("I am Ann Lee", expected="Ann Lee"), "Give the name, such as Ann Lee.", "a name"),
    ],
)
def test_a_copy_is_found(shown, written, what):
    assert copied(written, [Shown("another task"), shown], PUBLIC) == what


@pytest.mark.parametrize(
    ("shown", "written"),
    [
        (Shown(STORY), "When someone else has emptied a joint account, say fraud."),
        (Shown("My card has not arrived yet"), 'Send "my card has not arrived yet" to cards.'),
        (Shown("I would like to know how to get a refund"), '"I would like to know how to get a refund" is billing.'),
        (Shown("I have a lost or stolen card to report"), "If they have a lost or stolen card to report, say so."),
        (Shown("Apple Pay fails at Acme Bank"), "Apple Pay at Acme Bank is apple_pay."),
        (Shown("I wrote to help@acme.example on form-1099"), "Name help@acme.example for form-1099."),
        (Shown("Card Declined", expected="Card Services"), "A card declined goes to Card Services."),
        (Shown("Send 25,000 in 2024, 100ml each"), "From 2024, sums of 25,000 or 100ml need a check."),
        (Shown("a", notes=["Write the amount in cents, no currency."]), "Write the amount in cents, no currency."),
        (Shown("a", notes=["Dates must follow ISO 8601"]), "Dates must follow ISO 8601."),
        (Shown("a", answer="Error: the file was changed since the last read"), "The file was changed since the last"),
        (Shown("我的银行卡还没有收到怎么办"), "银行卡还没有收到的问题转给卡片组"),
        (Shown(""), ""),
    ],
)
def test_an_ordinary_rule_is_no_copy(shown, written):
    assert copied(written, [shown], PUBLIC) is None


def test_words_of_the_instructions_are_no_copy_in_a_script_without_spaces():
    phrase = "跨境汇款手续费退还申请进度查询"
    assert copied(f"{phrase}转给账单组", [Shown(f"你好{phrase}")], []) == "a passage"
    assert copied(f"{phrase}转给账单组", [Shown(f"你好{phrase}")], [f"分类包括{phrase}"]) is None


@pytest.mark.parametrize(("lesson", "kept"), [("Order 88123 goes to loans.", 0), ("Late orders go to loans.", 1)])
def test_a_lesson_that_copies_a_task_reaches_no_other_prompt(make, sql, lesson, kept):
    scripted = model("cards", lesson)
    agent = make(model=scripted, learning={"cases": False})
    agent.feedback(agent.ask("Order 88123 is late", user="ann").id, 0, expected="loans", note="Wrong desk.")
    for item in agent.queue(kind="lesson"):
        agent.resolve(item.id, approve=True)
    for number in range(12):
        agent.ask(f"My parcel {number} is late")

    assert len(agent.lessons()) == kept
    assert any(lesson in prompt for prompt in prompts(scripted)) == bool(kept)
    assert not sql("SELECT id FROM safla_entries WHERE kind = 'reflection' AND data LIKE '%88123 %'")
