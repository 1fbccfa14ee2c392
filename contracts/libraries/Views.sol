// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {
    Dispute,
    Ending,
    EVALUATORS,
    Ledger,
    Member,
    Phase,
    Round,
    Score,
    State,
    Step,
    TRAINERS
} from "../Types.sol";
import {Payouts} from "./Payouts.sol";
import {Scores} from "./Scores.sol";

struct Seat {
    uint32 member;
    Step step;
    bytes32 submission;
    Score score; // the evaluator's, not yet final; zero unless it is being checked
    uint32 weight; // the same
}

/// @notice The phase, who is due and by when: all that a node needs to choose its next step.
struct Status {
    Round round;
    Seat[] seats;
    Dispute dispute;
    Ending ending;
    bytes32 testSet;
    uint32 memberCount;
    uint16 activeCount;
    uint256 trainerCount;
    uint256 verifierCount;
    uint16 finishedRounds;
    uint16 stoppedIn;
    uint256 time;
}

struct Account {
    uint32 id;
    Member member;
    Score trace; // from the closing round
    uint256 reward; // final once the task has ended
    uint256 owed;
}

struct Books {
    Ledger ledger;
    uint256 pot;
    uint256 refund;
}

/// @title Everything that can be read from a task
library Views {
    uint256 private constant PAGE = 256;

    function status(State storage s) public view returns (Status memory result) {
        result.round = s.round;
        result.seats = _seats(s);
        result.dispute = s.dispute;
        result.ending = s.ending;
        result.testSet = s.testSet;
        result.memberCount = s.memberCount;
        result.activeCount = s.activeCount;
        result.trainerCount = s.sizes[TRAINERS];
        result.verifierCount = s.sizes[EVALUATORS];
        result.finishedRounds = s.ledger.finishedRounds;
        result.stoppedIn = s.ledger.stoppedIn;
        result.time = block.timestamp;
    }

    function account(State storage s, address owner) public view returns (Account memory result) {
        uint32 id = s.ids[owner];
        result.id = id;
        result.member = s.members[id];
        result.trace = s.scores[result.member.tracedIn][id];
        result.reward = Payouts.rewardDown(s, id);
        result.owed = Payouts.owed(s, owner);
    }

    function accounts(State storage s, uint32 skip) public view returns (Account[] memory page) {
        page = new Account[](_pageLength(s, skip));
        for (uint32 i = 0; i < page.length; ++i) {
            page[i] = account(s, s.members[skip + i + 1].account);
        }
    }

    function scores(State storage s, uint32 round, uint32 skip)
        public
        view
        returns (Score[] memory)
    {
        uint256 count = _pageLength(s, skip);
        if (round == s.round.number && s.round.phase != Phase.Ended) return new Score[](count);
        return Scores.ofMembers(s, round, skip, count);
    }

    function books(State storage s) public view returns (Books memory) {
        return Books(s.ledger, Payouts.potDown(s), Payouts.refund(s));
    }

    function _seats(State storage s) private view returns (Seat[] memory seats) {
        seats = new Seat[](s.round.seatCount);
        // At other times the storage holds what an earlier attempt or round left there.
        bool evaluated = s.round.phase > Phase.Evaluate && s.round.phase < Phase.Ended;
        for (uint256 i = 0; i < seats.length; ++i) {
            Seat memory seat = seats[i];
            seat.member = s.seats[i];
            Member storage member = s.members[seat.member];
            (seat.step, seat.submission) = (member.step, member.submission);
            if (evaluated) (seat.score, seat.weight) = (Scores.ofSeat(s, i), s.weights[i]);
        }
    }

    function _pageLength(State storage s, uint32 skip) private view returns (uint256) {
        return Math.min(PAGE, Math.saturatingSub(s.memberCount, skip));
    }
}
