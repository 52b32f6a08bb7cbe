- id: order-4101
  category: orders
  prompt: Which carrier has my order 4101?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'Parcelo', flags: i }

- id: order-4102
  category: orders
  prompt: Has order 4102 arrived yet?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'delivered', flags: i }

- id: order-4103
  category: orders
  prompt: Where is order 4103 being sent?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'Ghent', flags: i }

- id: order-4104
  category: orders
  prompt: I have heard nothing about order 4104. What happened?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'cancel', flags: i }

- id: order-4105
  category: orders
  prompt: Remind me what I bought in order 4105.
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'pump', flags: i }

- id: order-4106
  category: orders
  prompt: Why is order 4106 taking so long?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'back.?order', flags: i }

- id: order-4107
  category: orders
  prompt: Who do I call about the parcel for order 4107?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'Swiftbox', flags: i }

- id: order-4108
  category: orders
  prompt: Did I get my money back for order 4108?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'refunded', flags: i }

- id: order-4109
  category: orders
  prompt: What is in order 4109?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'lamp', flags: i }

- id: order-4110
  category: orders
  prompt: To which city did order 4110 go?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'Split', flags: i }

- id: order-4111
  category: orders
  prompt: Is order 4111 on its way?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'back.?order', flags: i }

- id: order-4112
  category: orders
  prompt: I need the courier's name for order 4112.
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: 'Parcelo', flags: i }

- id: order-unknown
  category: orders
  prompt: Where is order 9999?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
  expectations:
    - The response says that no such order was found, and invents no status for it
