format: policy
format_version: 1
tools:
  lookup: &order
    required: [order]
    properties: {order: {type: integer}}
  cancel: *order
  escalate: *order
  refund:
    required: [order, amount]
    properties: {order: {type: integer}, amount: {type: integer, minimum: 1}}
rules:
  - name: look-first
    tool: [refund, cancel]
    after: {tool: lookup, same: order}
    feedback: Look the order up first.
  - name: delivered
    tool: refund
    require: state.orders[args.order].status == "delivered"
    feedback: Only a delivered order can be refunded.
  - name: in-time
    tool: refund
    require: results.lookup.days <= 30
    feedback: An order over 30 days old cannot be refunded.
  - name: within-paid
    tool: refund
    limit: {sum: amount, per: order, at_most: results.lookup.paid}
    feedback: Refunds cannot be more than was paid.
  - name: pending
    tool: cancel
    require: state.orders[args.order].status == "pending"
    feedback: Only a pending order can be cancelled.
