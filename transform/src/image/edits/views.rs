use std::cell::RefCell;
use std::sync::Arc;

use super::arrays::pixels_of;
use super::{apply_in_turn, identities};
use crate::chain::mix;
use crate::image::list::for_each_image;
use crate::image::stack::stacked;
use crate::{Cell, Context, Error, Named, Result, Transform};

/// Far above any in use. It bounds the time and memory that a mistake costs.
const MOST_VIEWS: usize = 1024;

/// Views that are made by the same transforms, and come as one array.
#[derive(Clone)]
pub struct ViewGroup {
    /// The array's name. If the chain has several values, each gives one, named `GROUP_VALUE`.
    pub name: String,
    /// The length of the array's first axis.
    pub count: usize,
    /// Image transforms, which give all views one size.
    pub transforms: Vec<Arc<dyn Transform>>,
}

/// Makes several views of an image that is decoded once. Each has its own draws.
#[derive(Clone)]
pub struct Views(Vec<ViewGroup>);

impl Views {
    /// There must be a group, and each must have a view.
    pub fn new(groups: Vec<ViewGroup>) -> Result<Self> {
        if groups.is_empty() {
            let rule = "`Views` needs at least one name with a count and transforms";
            return Err(Error::Invalid(rule.into()));
        }
        for ViewGroup { name, count, .. } in &groups {
            if !(1..=MOST_VIEWS).contains(count) {
                return Err(Error::Invalid(format!(
                    "the count of the views {name:?} must be from 1 to {MOST_VIEWS}, but is {count}"
                )));
            }
        }
        Ok(Self(groups))
    }
}

impl ViewGroup {
    fn apply<'a>(&self, decoded: &Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let mut named = decoded.clone();
        for (name, _) in &mut named {
            *name = if decoded.len() == 1 {
                self.name.clone()
            } else {
                format!("{}_{name}", self.name)
            };
        }
        let (mut views, mut reports) = (Vec::new(), Vec::new());
        for number in 0..self.count as u64 {
            // By name, so that adding a group changes no other's draws.
            let seed = mix(mix(context.seed, self.name.as_bytes()), &number.to_le_bytes());
            let reported = RefCell::default();
            let own = Context { seed, reports: &reported, ..*context };
            views.push(apply_in_turn(&self.transforms, named.clone(), &own)?);
            reports.push(reported.into_inner());
        }
        for (name, cell) in self.stack_each(&reports)? {
            context.report(name, cell);
        }
        self.stack_each(&views)
    }

    /// From each view's values to each value's views.
    fn stack_each(&self, views: &[Named<'_>]) -> Result<Named<'static>> {
        let names = views[0].iter().map(|(name, _)| name);
        if !views.iter().all(|view| view.iter().map(|(name, _)| name).eq(names.clone())) {
            return Err(Error::Invalid(format!(
                "the views {:?} don't all give the same values",
                self.name
            )));
        }
        let stack = |(at, name): (usize, &String)| {
            let cells = views.iter().map(|view| view[at].1.clone()).collect();
            Ok((name.clone(), stacked(name, cells)?))
        };
        names.enumerate().map(stack).collect()
    }
}

impl Views {
    fn of_one<'a>(&self, mut values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        for (name, cell) in &mut values {
            *cell = Cell::Deferred(match &*cell {
                Cell::Deferred(array) => array.prepared()?,
                other => pixels_of(name, other, false)?,
            });
        }
        let mut results = Named::new();
        for group in &self.0 {
            results.extend(group.apply(&values, context)?);
        }
        Ok(results)
    }
}

impl Transform for Views {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        for_each_image(values, context, |values, context| self.of_one(values, context))
    }

    fn identity(&self) -> String {
        let groups = self.0.iter().map(|own| (&own.name, own.count, identities(&own.transforms)));
        format!("Views({:?})", Vec::from_iter(groups))
    }

    fn defers(&self) -> bool {
        true
    }
}
