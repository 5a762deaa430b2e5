//! The cluster's PriorityClasses.

use crate::model::{Map, Name};

#[derive(Clone, Copy, Debug)]
pub struct PriorityClass {
    pub value: i32,
    pub default: bool,
    pub never_preempts: bool,
}

#[derive(Default)]
pub struct PriorityClasses {
    by_name: Map<Name, PriorityClass>,
    default: Option<Name>,
}

impl PriorityClasses {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys()
    }

    pub fn value(&self, class: &Name) -> Option<i32> {
        Some(self.by_name.get(class)?.value)
    }

    /// The class that admission would give a pod which names this one, or none.
    pub fn or_default<'a>(&'a self, class: Option<&'a Name>) -> Option<&'a Name> {
        class.or(self.default.as_ref())
    }

    pub fn never_preempts(&self, class: &Name) -> bool {
        self.by_name.get(class).is_some_and(|it| it.never_preempts)
    }

    /// Admission keeps users from the system classes only for pods, so a template's count for nothing.
    pub fn of_template(&self, class: Option<&Name>) -> i32 {
        let class = self
            .or_default(class)
            .filter(|class| !class.starts_with("system-"));
        class.and_then(|class| self.value(class)).unwrap_or(0)
    }

    pub(super) fn set(&mut self, name: &Name, class: Option<PriorityClass>) -> bool {
        self.default.take_if(|default| default == name);
        if class.is_some_and(|class| class.default) {
            self.default = Some(name.clone());
        }
        let old = match class {
            Some(class) => self.by_name.insert(name.clone(), class),
            None => self.by_name.remove(name),
        };
        old.map(|old| old.value) != class.map(|new| new.value)
    }
}
