"""Slips in a loose, typed style. A language model wrote them, and no detector was tuned on them.

Each has its problem, any earlier steps, and then a right step and a wrong one for the same place.
"""

from circuits.solution import Solution

_SLIPS = """
Tom has 17 marbles and wins 26 more. How many now?
17 + 26 = 43 marbles | 17 + 26 = 33 marbles

A box holds 8 eggs. How many eggs are in 7 boxes?
7 boxes so 7*8=56 | 7 boxes so 7*8=54

I had $50 and bought a shirt for $18 and a cap for $9. What is left?
spent 18+9 = 27
left: 50-27 = 23 | left: 50-27 = 33

A train goes 60 miles an hour for 3 hours. How far does it go?
distance is 60 x 3 = 180 miles | distance is 60 / 3 = 20 miles

Mia is 4 years older than Ben. Mia is 13. How old is Ben?
Ben is 13 - 4 = 9 | Ben is 13 + 4 = 17

There are 5 rows of 6 chairs and 4 chairs are broken. How many can be used?
5*6 = 30 chairs
minus the broken ones, 26 | minus the broken ones, 24

A cake needs 3 cups of flour. How much flour do 4 cakes need?
Four cakes take twelve cups. | Four cakes take seven cups.

A jacket costs $80 and is 25% off. What is the new price?
25% of 80 is 20
so it costs 80 - 20 = $60 | so it costs 80 - 25 = $55

Sam reads 12 pages a day. How many pages does he read in 2 weeks?
2 weeks = 14 days | 2 weeks = 12 days

36 sweets are shared equally by 4 children. How many does each get?
each gets 36/4 = 9 | each gets 36/4 = 8

A farm has 9 cows and 12 hens. How many legs are there?
cows: 9 x 4 = 36 legs
hens: 12 x 2 = 24 legs | hens: 12 x 4 = 48 legs

Pens cost $2 and books $7. What do 3 pens and 2 books cost?
pens 3*2 = 6
books 2*7 = 14 | books 3*7 = 21

A tank holds 120 litres and is half full. 15 litres leak out. How much is left?
Half full means 60 litres.
After the leak there are 45. | After the leak there are 105.

Jo earns $15 an hour and works 6 hours on each of 2 days. What does she earn?
one day: 15 * 6 = 90
The answer is 180. | The answer is 90.

A rope is 96 cm long and is cut in 8 equal pieces. How long are 3 pieces together?
one piece = 96/8 = 12cm
3 pieces = 36cm | 3 pieces = 32cm

Ann has twice as many stamps as Lee. Lee has 14. How many do they have together?
Ann has 28 stamps | Ann has 7 stamps

A bus has 23 people. 8 get off and 5 get on. How many are on the bus?
23 - 8 + 5 = 20 | 23 - 8 - 5 = 10

A garden is 9 m by 5 m. How long is a fence around it?
perimeter = 2*(9+5) = 28 m | perimeter = 9*5 = 45 m

A film starts at 2 pm and lasts 150 minutes. How many hours is that?
150 / 60 = 2.5 hours | 150 / 100 = 1.5 hours

Kim saves $12 a week. How many weeks until she has $84?
she needs 84 / 12 = 7 weeks | she needs 84 / 12 = 6 weeks

A class has 30 pupils and a third of them are absent. How many are present?
absent: 30/3 = 10
So 20 are present. | So 10 are present.

Apples are 3 for $2. What do 12 apples cost?
12 apples is 4 lots of 3
4 x $2 = $8 | 12 x $2 = $24

A shop sold 145 cups on Monday and 178 on Tuesday. How many in all?
total 145+178=323 | total 145+178=313

Dan had 3 dozen cookies and ate 5. How many are left?
3 dozen is 36 | 3 dozen is 30
"""


def typed_solutions() -> tuple[list[Solution], list[Solution]]:
    """The right ones and the wrong ones. Only their last steps have labels."""
    sides: tuple[list[Solution], list[Solution]] = ([], [])
    for problem, *earlier, last in map(str.splitlines, _SLIPS.strip().split("\n\n")):
        for wrong, step in enumerate(last.split(" | ")):
            labels = (*[None] * len(earlier), bool(wrong))
            sides[wrong].append(Solution(problem, (*earlier, step), labels=labels))
    return sides
