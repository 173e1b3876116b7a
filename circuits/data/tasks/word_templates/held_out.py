"""Templates never fitted on, with about the same mix of operations as the training ones."""

from circuits.data.tasks.word_templates.template import Template

VALIDATION = (
    Template(
        "ribbon",
        "A tailor cut {a} inches from a roll of ribbon and found that {b} inches were still on "
        "it. How long was the ribbon before the cut?",
        ((6, 30), (5, 29)),
        ("Inches before: a + b",),
    ),
    Template(
        "museum",
        "The museum owns {a} {things} and employs {c} guides. Only {b} of the {things} are on "
        "show, and the rest are stored. How many are stored?",
        ((22, 59), (6, 35), (2, 9)),
        ("{Things} stored: a - b",),
        "paintings, masks, statues",
    ),
    Template(
        "fewer-laps",
        "During swimming practice {A} swam {b} fewer laps than {B}. If {B} swam {a} laps, what "
        "number of laps did {A} swim?",
        ((14, 45), (2, 13)),
        ("Laps by {A}: a - b",),
    ),
    Template(
        "snail",
        "Every hour, a snail crawls {a} feet along a garden wall. It keeps going for {b} hours "
        "without a rest. How far does it get?",
        ((3, 12), (2, 9)),
        ("Feet crawled: a * b",),
    ),
    Template(
        "album",
        "Each page of an album has room for {b} {things}. {A} would like to put in all {a} of "
        "{his} {things}. How many pages will {he} fill?",
        ((12, 63), (2, 9)),
        ("Pages: a / b",),
        "photos, stamps, drawings",
    ),
    Template(
        "tank",
        "A tank held {a} litres of water. Rain added {b} litres overnight, and in the morning a "
        "gardener drew off {c} litres. How much water is in the tank now?",
        ((12, 38), (3, 20), (4, 28)),
        ("After the rain: a + b", "Litres now: x - c"),
    ),
    Template(
        "lunch-money",
        "{A} left home with ${a} and came back with ${c}. {He} paid ${b} for lunch and spent the "
        "rest on a hat. What did the hat cost?",
        ((30, 59), (5, 14), (3, 20)),
        ("Dollars spent: a - c", "Cost of the hat: x - b"),
    ),
    Template(
        "boat-hire",
        "Hiring a rowing boat costs ${c} plus ${a} for every hour on the lake. How much does {A} "
        "owe after rowing for {b} hours?",
        ((3, 9), (2, 6), (4, 18)),
        ("Cost of the hours: a * b", "Dollars owed: x + c"),
    ),
    Template(
        "pooled",
        "{A} found {a} {things} and {B} found {b}. They put them together and made {c} equal "
        "piles. How many {things} went into each pile?",
        ((6, 30), (5, 29), (2, 8)),
        ("{Things} found: a + b", "In each pile: x / c"),
        "pinecones, buttons, stones",
    ),
    Template(
        "homework",
        "Tonight's homework has {a} questions, and {A} has already answered {b}. Each remaining "
        "question will take {c} minutes. How many more minutes must {he} work?",
        ((9, 22), (3, 14), (2, 7)),
        ("Questions left: a - b", "Minutes: x * c"),
    ),
    Template(
        "aquarium",
        "An aquarium has {a} {things}. That is {b} times the number of sharks it has. How many "
        "fewer sharks than {things} live there?",
        ((12, 56), (2, 7)),
        ("Sharks: a / b", "Difference: a - x"),
        "crabs, eels, seahorses",
    ),
    Template(
        "trays",
        "The cook baked {a} trays of {b} {things}. After setting {c} aside for the staff, he "
        "served the others equally to {d} tables. How many did each table get?",
        ((2, 6), (6, 12), (2, 12), (3, 8)),
        ("{Things} baked: a * b", "{Things} served: x - c", "For each table: y / d"),
        "rolls, scones, pies",
    ),
)

TEST = (
    Template(
        "post",
        "On a round that took {c} hours, a postman delivered {a} letters to Hill Street and {b} "
        "letters to Mill Lane. How many letters did he deliver?",
        ((8, 35), (6, 24), (2, 5)),
        ("Letters delivered: a + b",),
    ),
    Template(
        "dearer",
        "A pair of {things} costs ${b} more than a shirt does. Given that the shirt is priced at "
        "${a}, what do the {things} cost?",
        ((9, 35), (3, 24)),
        ("Cost of the {things}: a + b",),
        "boots, jeans, skates",
    ),
    Template(
        "flew-off",
        "{a} {things} were perched on a fence until a noise scared some away. Only {b} stayed "
        "where they were. How many {things} flew off?",
        ((14, 52), (3, 28)),
        ("{Things} that flew: a - b",),
        "sparrows, crows, pigeons",
    ),
    Template(
        "jigsaw",
        "To complete a jigsaw, {A} has to place {a} pieces. {He} has placed {b} of them in {c} "
        "minutes. How many pieces are not yet placed?",
        ((24, 59), (7, 38), (3, 20)),
        ("Pieces to place: a - b",),
    ),
    Template(
        "necklaces",
        "It takes {a} {things} to make one necklace. {A} plans to make {b} necklaces for the "
        "spring fair. How many {things} should {he} buy?",
        ((4, 12), (2, 8)),
        ("{Things} to buy: a * b",),
        "beads, pearls, charms",
    ),
    Template(
        "rope",
        "A sailor cuts a rope measuring {a} metres into {b} pieces of the same length, wasting "
        "none of it. How long is each piece?",
        ((12, 64), (2, 9)),
        ("Metres in each piece: a / b",),
    ),
    Template(
        "library",
        "The class library began the week with {a} books. Pupils borrowed {b} on Tuesday, and {c} "
        "of those were returned on Friday. How many books does it hold now?",
        ((25, 59), (9, 24), (2, 8)),
        ("After borrowing: a - b", "Books now: x + c"),
    ),
    Template(
        "balloons",
        "All {a} {things} in a shop window are red, blue or green. If {b} are red and {c} are "
        "blue, how many must be green?",
        ((26, 59), (5, 22), (4, 19)),
        ("Red or blue: b + c", "Green {things}: a - x"),
        "balloons, umbrellas, ribbons",
    ),
    Template(
        "two-matches",
        "Our team made {a} passes in the first half of the match and {b} more than that in the "
        "second half. How many passes did we make in the whole match?",
        ((8, 25), (2, 12)),
        ("Second half: a + b", "Whole match: a + x"),
    ),
    Template(
        "cartons",
        "A grocer unpacks {a} crates, each holding {b} {things}, and discovers that {c} of the "
        "{things} are spoiled. How many good ones are there?",
        ((2, 7), (5, 12), (2, 14)),
        ("{Things} unpacked: a * b", "Good {things}: x - c"),
        "mangoes, tomatoes, pears",
    ),
    Template(
        "instalments",
        "A guitar costs ${a}. {A} pays ${b} today and agrees to pay off what remains at ${c} a "
        "month. How many months will that take?",
        ((28, 72), (5, 24), (3, 9)),
        ("Dollars still owed: a - b", "Months: x / c"),
    ),
    Template(
        "recipe",
        "Grandma's recipe uses {a} {things} for {b} cakes, which bake for {d} minutes. How many "
        "{things} would she use for {c} cakes?",
        ((6, 30), (2, 6), (3, 9), (25, 50)),
        ("For one cake: a / b", "{Things} used: x * c"),
        "eggs, carrots, bananas",
    ),
    Template(
        "gift-bags",
        "Into each of {c} gift bags, {A} drops {a} {things} and {b} whistles. Work out how many "
        "items {he} puts into the bags altogether.",
        ((2, 7), (2, 5), (3, 8)),
        ("In one bag: a + b", "Items altogether: x * c"),
        "toffees, pencils, stickers",
    ),
    Template(
        "prize",
        "{b} friends split a prize of ${a} evenly. {A}, who is one of them, already had ${c}. How "
        "much money does {A} have after getting {his} share?",
        ((16, 63), (2, 7), (3, 30)),
        ("Each share: a / b", "Dollars now: x + c"),
    ),
    Template(
        "two-printers",
        "One printer prints {a} pages a minute for {b} minutes. Another prints {c} pages a minute "
        "for {d} minutes. How many more pages does the first one print?",
        ((5, 10), (3, 8), (2, 7), (2, 6)),
        ("First printer: a * b", "Second printer: c * d", "Difference: x - y"),
    ),
    Template(
        "ferry",
        "A ferry sets out with {a} passengers. At an island {b} step off and {c} come aboard. "
        "Everyone then sits down, {d} to a bench. How many benches are used?",
        ((20, 48), (3, 16), (2, 18), (3, 8)),
        ("After some leave: a - b", "Passengers now: x + c", "Benches: y / d"),
    ),
)
