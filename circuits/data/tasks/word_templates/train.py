"""Templates to fit on: one operation first, then two, then three."""

from circuits.data.tasks.word_templates.template import Template

TRAIN = (
    Template(
        "beach",
        "{A} picked up {a} {things} on the beach before lunch and {b} more after lunch. How many "
        "{things} did {he} pick up that day?",
        ((5, 40), (3, 25)),
        ("{Things} picked up: a + b",),
        "shells, pebbles, feathers",
    ),
    Template(
        "choir",
        "The school choir has {a} girls and {b} boys. They practise on {c} days each week. What "
        "is the total number of children in the choir?",
        ((8, 30), (6, 28), (2, 5)),
        ("Children in the choir: a + b",),
    ),
    Template(
        "gave-away-start",
        "After giving {a} {things} to {B}, {A} still has {b} of them in a box. How many {things} "
        "did {A} have to begin with?",
        ((3, 25), (4, 35)),
        ("{Things} at first: b + a",),
        "stamps, badges, beads, coins",
    ),
    Template(
        "taller-tree",
        "A pine tree is {a} feet tall. The {things} around it are each {b} feet taller than the "
        "pine. How tall is one of those trees?",
        ((10, 40), (3, 19)),
        ("Height in feet: a + b",),
        "oaks, elms, poplars",
    ),
    Template(
        "fewer-reversed",
        "{A} scored {a} points in a quiz. That was {b} points fewer than {B} scored. Find the "
        "number of points that {B} scored.",
        ((10, 45), (2, 15)),
        ("Points for {B}: a + b",),
    ),
    Template(
        "stall",
        "A market stall opened with {a} {things}. By closing time, customers had bought {b} of "
        "them. How many {things} were still on the stall?",
        ((20, 59), (4, 35)),
        ("{Things} left: a - b",),
        "melons, cabbages, pumpkins, scarves",
    ),
    Template(
        "saving-up",
        "{A} wants a new kite that costs ${a}. So far {he} has saved ${b} from {his} pocket "
        "money. How much more does {he} need?",
        ((15, 55), (4, 35)),
        ("Dollars needed: a - b",),
    ),
    Template(
        "pond-count",
        "At the pond we counted {a} ducks, {b} {things} and {c} turtles. How many more ducks than "
        "{things} did we count there?",
        ((15, 48), (3, 25), (2, 12)),
        ("Extra ducks: a - b",),
        "geese, swans, frogs",
    ),
    Template(
        "bus-start",
        "Some people were riding a bus. At the next stop {a} more got on, which made {b} "
        "passengers. How many were on the bus before that stop?",
        ((3, 20), (15, 55)),
        ("Passengers before: b - a",),
    ),
    Template(
        "older-cousin",
        "{A} is {a} years old. {He} is {b} years older than {his} cousin {B}, who lives next "
        "door. How old is {B}?",
        ((12, 40), (2, 11)),
        ("Age of {B}: a - b",),
    ),
    Template(
        "garden-rows",
        "In the garden behind the library, {things} grow in {a} rows with {b} plants to a row. "
        "How many plants grow there?",
        ((2, 9), (3, 12)),
        ("Plants: a * b",),
        "tulips, beans, onions, sunflowers",
    ),
    Template(
        "tickets",
        "Tickets for the puppet show cost ${a} each, and the show lasts {c} minutes. What will a "
        "group of {b} people pay to see it?",
        ((3, 12), (2, 9), (25, 55)),
        ("Cost in dollars: b * a",),
    ),
    Template(
        "times-as-many",
        "{B} has collected {a} {things}. {A} has collected {b} times as many as that. How many "
        "{things} are in {A}'s collection?",
        ((3, 12), (2, 6)),
        ("{Things} for {A}: a * b",),
        "postcards, comics, fossils, magnets",
    ),
    Template(
        "shared-start",
        "A bag of {things} was shared equally among {a} children, and each child got {b}. None "
        "were left over. How many {things} had been in the bag?",
        ((3, 9), (2, 9)),
        ("{Things} in the bag: a * b",),
        "cherries, sweets, walnuts",
    ),
    Template(
        "teams",
        "For sports day, {a} pupils are split into teams. Every team must have exactly {b} pupils "
        "in it. How many teams will there be?",
        ((12, 60), (2, 9)),
        ("Teams: a / b",),
    ),
    Template(
        "unit-price",
        "{A} paid ${a} at the corner shop for {b} {things}, all at the same price. What was the "
        "price of just one?",
        ((10, 60), (2, 9)),
        ("Price in dollars: a / b",),
        "notebooks, mugs, candles, torches",
    ),
    Template(
        "reading-days",
        "How many days will {A} need to finish a story of {a} pages, if {he} reads {b} pages "
        "every day and has read {c} other stories already?",
        ((16, 72), (3, 9), (2, 15)),
        ("Days: a / b",),
    ),
    Template(
        "dog-cat",
        "My dog weighs {a} pounds, which is {b} times as much as my cat weighs. Can you work out "
        "the weight of my cat?",
        ((18, 60), (2, 6)),
        ("Weight of the cat: a / b",),
    ),
    Template(
        "three-days",
        "A mechanic repaired {a} {things} on Monday, {b} on Tuesday and {c} on Wednesday. How "
        "many {things} did the mechanic repair over the three days?",
        ((4, 22), (3, 20), (2, 18)),
        ("Monday and Tuesday: a + b", "All three days: x + c"),
        "bikes, scooters, engines",
    ),
    Template(
        "party-snacks",
        "{A} made {a} {things} for a party. The guests ate {b}, and later {he} took {c} to a "
        "neighbour. How many {things} remain?",
        ((25, 59), (5, 22), (2, 12)),
        ("After the party: a - b", "{Things} left: x - c"),
        "muffins, pancakes, dumplings, tarts",
    ),
    Template(
        "car-park",
        "There were {a} cars in a car park at noon. During the next hour {b} cars drove away and "
        "{c} arrived. How many cars were there then?",
        ((18, 50), (3, 17), (2, 20)),
        ("After some left: a - b", "Cars now: x + c"),
    ),
    Template(
        "birthday-money",
        "{A} had ${a} in a jar. {His} aunt sent ${b} for {his} birthday, and {he} then spent ${c} "
        "on a game. How much money is left?",
        ((6, 30), (5, 25), (4, 30)),
        ("Dollars with the gift: a + b", "Dollars left: x - c"),
    ),
    Template(
        "more-together",
        "{A} folded {a} paper {things}. {B} folded {b} more than {A} did. How many paper {things} "
        "did the two of them fold altogether?",
        ((5, 24), (2, 12)),
        ("Folded by {B}: a + b", "Altogether: a + x"),
        "boats, planes, cranes",
    ),
    Template(
        "two-shelves",
        "The top shelf holds {a} {things}. The bottom shelf holds {b} fewer than the top one. "
        "Find the number of {things} on both shelves together.",
        ((12, 34), (2, 11)),
        ("Bottom shelf: a - b", "Both shelves: a + x"),
        "jars, plates, books, tins",
    ),
    Template(
        "change",
        "With a ${c} gift card, {A} buys {a} {things} that cost ${b} apiece. How many dollars are "
        "left on the card afterwards?",
        ((2, 7), (2, 9), (20, 60)),
        ("Dollars spent: a * b", "Dollars left: c - x"),
        "pens, posters, puzzles",
    ),
    Template(
        "packs-and-loose",
        "Our teacher has {a} full packs of {things} and {c} loose ones. A full pack contains {b}. "
        "How many {things} does our teacher have in all?",
        ((2, 7), (4, 10), (2, 15)),
        ("In packs: a * b", "{Things} in all: x + c"),
        "crayons, erasers, markers",
    ),
    Template(
        "keep-then-share",
        "{A} brought home {a} {things}. {He} kept {b} and divided the rest evenly among {c} "
        "friends. How many {things} did each friend receive?",
        ((15, 59), (2, 15), (2, 8)),
        ("{Things} to share: a - b", "For each friend: x / c"),
        "plums, stickers, chestnuts",
    ),
    Template(
        "vans",
        "{a} children and {b} adults are going to the zoo, which is {d} miles away. Each van "
        "seats {c} people. How many vans do they need?",
        ((12, 48), (2, 12), (4, 9), (10, 40)),
        ("People going: a + b", "Vans: x / c"),
    ),
    Template(
        "farm-total",
        "A farmer keeps {a} goats and {b} times as many {things} as goats. How many animals is "
        "that when both kinds are counted?",
        ((3, 11), (2, 5)),
        ("{Things}: a * b", "Animals: a + x"),
        "hens, pigs, cows, rabbits",
    ),
    Template(
        "machine-rate",
        "A machine fills {a} {things} in {b} minutes. Working at the same speed, how many "
        "{things} can it fill in {c} minutes?",
        ((8, 48), (2, 8), (3, 10)),
        ("Each minute: a / b", "{Things} filled: x * c"),
        "bottles, cartons, sacks",
    ),
    Template(
        "weekend-work",
        "{A} earns ${c} an hour for raking leaves. {He} worked {a} hours on Saturday and {b} "
        "hours on Sunday. What did {he} earn that weekend?",
        ((2, 6), (2, 6), (3, 9)),
        ("Hours worked: a + b", "Dollars earned: x * c"),
    ),
    Template(
        "unsold",
        "Of the {a} {things} that a potter made, {b} cracked in the oven. The others were sold "
        "for ${c} each. How much money did they bring in?",
        ((8, 20), (2, 9), (2, 8)),
        ("{Things} sold: a - b", "Dollars made: x * c"),
        "bowls, vases, cups",
    ),
    Template(
        "game-start",
        "{A} won {a} {things} in one game and lost {b} in the next. Now {he} has {c}. How many "
        "{things} did {he} have before playing?",
        ((3, 18), (2, 16), (15, 42)),
        ("Before losing: c + b", "Before playing: x - a"),
        "marbles, tokens, cards",
    ),
    Template(
        "regroup",
        "The hall had {a} rows of {b} chairs. The caretaker put all of these chairs into stacks "
        "of {c}. How many stacks did that make?",
        ((2, 9), (4, 12), (3, 10)),
        ("Chairs: a * b", "Stacks: x / c"),
    ),
    Template(
        "number-riddle",
        "I am thinking of a number. If I multiply it by {a} and then add {b}, the result is {c}. "
        "What is my number?",
        ((2, 8), (2, 19), (15, 59)),
        ("Before adding: c - b", "The number: x / a"),
    ),
    Template(
        "trail",
        "A trail is {a} miles long. Hikers covered {b} miles on the first day and {c} on the "
        "second, passing {d} lakes. How far do they still have to go?",
        ((28, 59), (5, 18), (4, 17), (2, 6)),
        ("Miles covered: b + c", "Miles to go: a - x"),
    ),
    Template(
        "shared-then-ate",
        "{b} scouts shared {a} {things} equally around the campfire. One of them, {A}, ate {c} of "
        "{his} share at once. How many did {A} have left?",
        ((18, 60), (3, 7), (2, 6)),
        ("Each share: a / b", "{Things} left: x - c"),
        "marshmallows, crackers, grapes",
    ),
    Template(
        "three-jumpers",
        "{A} did {a} jumps with a rope. {B} did {b} fewer than {A}, and their coach did {c} more "
        "than {B}. How many jumps did the coach do?",
        ((18, 45), (3, 15), (2, 20)),
        ("Jumps by {B}: a - b", "Jumps by the coach: x + c"),
    ),
    Template(
        "floors",
        "An office building has {a} floors. There are {b} rooms on each floor and {c} {things} in "
        "each room. How many {things} does the building have?",
        ((2, 5), (2, 6), (2, 5)),
        ("Rooms: a * b", "{Things}: x * c"),
        "desks, lamps, windows",
    ),
    Template(
        "berry-gap",
        "How many more {things} did {A} gather than {B}, if {A} filled {a} baskets with {b} "
        "{things} each and {B} gathered {c} in total?",
        ((3, 8), (4, 9), (5, 35)),
        ("Gathered by {A}: a * b", "Difference: x - c"),
        "mushrooms, peaches, acorns",
    ),
    Template(
        "cafe-bill",
        "At a cafe, a family orders {a} {things} at ${b} each and {c} drinks at ${d} each. How "
        "much is the whole bill?",
        ((2, 6), (4, 9), (2, 7), (2, 5)),
        ("Cost of {things}: a * b", "Cost of drinks: c * d", "Whole bill: x + y"),
        "salads, sandwiches, waffles",
    ),
    Template(
        "bouquets",
        "A florist received {a} red and {b} white {things}. She threw out {c} that had wilted and "
        "tied the rest in bunches of {d}. How many bunches did she make?",
        ((10, 30), (8, 28), (2, 9), (3, 8)),
        ("{Things} received: a + b", "Fresh {things}: x - c", "Bunches: y / d"),
        "roses, lilies, daisies",
    ),
    Template(
        "weekly-saving",
        "{A} starts with ${a} and saves ${b} a week for {c} weeks. Then {he} buys a helmet for "
        "${d}. How much does {he} have now?",
        ((5, 25), (2, 8), (3, 7), (10, 35)),
        ("Dollars saved: b * c", "Before buying: a + x", "Dollars now: y - d"),
    ),
    Template(
        "three-classes",
        "Class One planted {a} {things}. Class Two planted {b} times as many, and Class Three "
        "planted {c}. How many more did the first two classes together plant than Class Three?",
        ((4, 12), (2, 4), (8, 30)),
        ("Class Two: a * b", "First two classes: a + x", "Difference: y - c"),
        "trees, bulbs, bushes",
    ),
)
