# The job of pretrain.py. `mds plan --config examples/pretrain.yaml` forecasts it.
variables:
  tokenizer: &tokenizer openai-community/gpt2
  tokenize: &tokenize {Tokenize: {tokenizer: *tokenizer, eos_text: "<|endoftext|>"}}
  source: &source
    format: jsonl
    subset: {side: train, validation: 4}

streams:
  web: {<<: *source, remote: corpus/web, where: "quality > 0.5"}
  books: {<<: *source, remote: corpus/books}
  papers: {<<: *source, remote: corpus/papers}
  wiki: {<<: *source, remote: corpus/wiki}
  news: {<<: *source, remote: corpus/news}
  forums: {<<: *source, remote: corpus/forums}
  law: {<<: *source, remote: corpus/law, format: csv}
  math: {<<: *source, remote: corpus/math, format: lines}
  code:
    <<: *source
    remote: corpus/code
    transforms: {content: [fill_in_the_middle, *tokenize]}
  chat:
    <<: *source
    remote: corpus/chat
    transforms: {messages: {Chat: {tokenizer: *tokenizer, template: corpus/chat.jinja}}}

# For the streams that have this column.
transforms: {text: *tokenize}

mixture:
  phases:
    0: &main {web: 40, books: 10, papers: 8, wiki: 5, news: 5, forums: 5, law: 2, math: 5, code: 15, chat: 5}
    8k tokens: *main
    12k tokens: {web: 20, papers: 10, wiki: 10, math: 20, code: 20, chat: 20}
  ramp: true
  max_epochs: {wiki: 2}

shuffle: true
global_batch_size: 8
pack: {length: 128, layout: transformers}
steps: 12
