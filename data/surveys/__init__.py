"""Public data sets, decision trees and volunteers' votes."""
