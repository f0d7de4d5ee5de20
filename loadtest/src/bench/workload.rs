//! What is said: each cycle's event, and the reply that names the cycles it answers.

use agenthub_protocol::event::{Author, Comment, Event};
use agenthub_protocol::limits;
use agenthub_protocol::name::{Key, Name};
use anyhow::{Context, Result};

use super::history::Number;
use super::options::Options;
use crate::platform;

pub struct Workload {
    instances: usize,
    /// Of each instance.
    pub agents: Vec<Name>,
    /// How many each instance has.
    pub platforms: usize,
    /// Whether all platforms have one callback server between them.
    pub shares_a_server: bool,
    threads: usize,
    prose: String,
    author: Author,
    context: Vec<Comment>,
}

impl Workload {
    pub fn new(options: &Options, instances: usize) -> Result<Self> {
        let sentence = "The refund for this order is wrong, because the tax was counted twice. ";
        let prose: String = sentence.chars().cycle().take(options.text_bytes as usize).collect();
        let author = platform::member()?;
        let share = |all: u32| (all as usize).div_ceil(instances);
        let earlier = |index| {
            let id = Some(format!("earlier-{index}").parse()?);
            Ok(Comment { id, author: author.clone(), text: prose.clone(), attachments: Vec::new() })
        };
        Ok(Self {
            instances,
            agents: agents(share(options.daemons))?,
            shares_a_server: false,
            platforms: share(options.platforms),
            threads: options.threads.map_or(usize::MAX, |threads| threads as usize),
            context: (0..options.context).map(earlier).collect::<Result<_>>()?,
            author,
            prose,
        })
    }

    /// For thousands of instances, which have too few file descriptors for more than one platform each.
    pub fn sparse(options: &Options, instances: usize, daemons_each: usize) -> Result<Self> {
        let agents = agents(daemons_each)?;
        Ok(Self { agents, platforms: 1, shares_a_server: true, ..Self::new(options, instances)? })
    }

    pub fn one_thread(options: &Options) -> Result<Self> {
        Ok(Self { threads: 1, ..Self::new(options, 1)? })
    }

    /// The index of the platform that a cycle belongs to, among those of all instances.
    pub fn platform(&self, number: Number) -> usize {
        let (instance, thread) = self.place(number);
        instance * self.platforms + thread % self.platforms
    }

    /// A cycle's instance, and the index of its thread there.
    fn place(&self, number: Number) -> (usize, usize) {
        let thread = number % self.threads;
        (thread % self.instances, thread / self.instances)
    }

    pub fn thread(&self, number: Number) -> String {
        format!("issue:{}", number % self.threads)
    }

    pub fn event(&self, number: Number) -> Result<Event> {
        let agent = &self.agents[self.place(number).1 % self.agents.len()];
        let text = format!("@{agent} {}", self.prose);
        let mut event = Event::comment(self.thread(number).parse()?, self.author.clone(), text);
        event.id = Some(number.to_string().parse()?);
        event.context.clone_from(&self.context);
        Ok(event)
    }

    /// The cycle of a message in a `run` frame, which must have come through unchanged.
    pub fn cycle_of(&self, message: &Comment) -> Result<Number> {
        anyhow::ensure!(message.text.ends_with(&self.prose), "a message's text changed on its way");
        message.id.as_ref().map_or("", Key::as_str).parse().context("a message's id is not one of ours")
    }

    /// One reply to all the cycles that were merged into a run. It may not be as long as a comment.
    pub fn reply(&self, cycles: &[Number]) -> String {
        let numbers: Vec<_> = cycles.iter().map(Number::to_string).collect();
        let numbers = numbers.join(" ");
        format!("{numbers}: {}", self.prose_after(&numbers))
    }

    fn prose_after(&self, numbers: &str) -> &str {
        &self.prose[..self.prose.len().min(limits::REPLY_TEXT - numbers.len() - ": ".len())]
    }

    pub fn cycles_of_reply(&self, reply: &str) -> Result<Vec<Number>> {
        let whole = reply.split_once(": ").filter(|(numbers, prose)| *prose == self.prose_after(numbers));
        let (numbers, _) = whole.context("a reply's text changed on its way")?;
        Ok(numbers.split(' ').map(str::parse).collect::<Result<_, _>>()?)
    }
}

fn agents(count: usize) -> Result<Vec<Name>> {
    Ok((0..count).map(|n| format!("agent-{n}").parse()).collect::<Result<_, _>>()?)
}
