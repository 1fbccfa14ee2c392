// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {ITask} from "../ITask.sol";
import {
    AGGREGATORS,
    Application,
    EVALUATORS,
    Kind,
    Member,
    Phase,
    Standing,
    State,
    TRAINERS
} from "../Types.sol";
import {Shuffle} from "./Shuffle.sol";

/// @title Who is a member, in what standing and with how much stake
library Roster {
    uint256 private constant MAX_NAME_BYTES = 64;
    uint256 private constant MAX_PROOF_LENGTH = 32;
    uint256 private constant FINE_DIVISOR = 100;
    uint256 private constant MISSES_IN_A_ROW = 3;
    // Caps all fines at a quarter of the stake.
    uint256 private constant MISSES_IN_ALL = 25;
    // Keeps the slot above zero. A submission counts only with its `step`.
    bytes32 private constant NO_SUBMISSION = bytes32(uint256(1));

    function admit(State storage s, Application calldata application, bytes32[] calldata proof)
        public
    {
        if (s.round.phase != Phase.Open) revert ITask.WrongPhase(s.round.phase);
        if (block.timestamp >= s.round.deadline) revert ITask.TooLate(s.round.deadline);
        if (s.ids[msg.sender] != 0) revert ITask.AlreadyMember();
        if (s.activeCount == s.terms.maxMembers) revert ITask.TaskFull(s.activeCount);
        if (!_isAllowed(s, application, proof)) revert ITask.NotAllowed();
        if (application.consent != s.terms.spec) revert ITask.WrongConsent(s.terms.spec);
        if (!application.trains && !application.verifies) revert ITask.NoRole();
        uint256 length = application.name.length;
        if (length == 0 || length > MAX_NAME_BYTES) revert ITask.BadLength(length, MAX_NAME_BYTES);

        uint32 id = ++s.memberCount;
        s.ids[msg.sender] = id;
        Member storage member = s.members[id];
        member.account = msg.sender;
        member.name = application.name;
        member.trains = application.trains;
        member.verifies = application.verifies;
        member.stake = uint112(s.terms.stake); // `Opening` has checked that it fits
        if (application.trains) (member.submission, member.totals.prepaid) = (NO_SUBMISSION, true);
        _activate(s, id);
        emit ITask.Joined(id, msg.sender, application);
    }

    function leave(State storage s, uint32 id) public {
        Phase phase = s.round.phase;
        // The voters of a dispute are fixed when it is raised.
        if (phase == Phase.Vote || phase == Phase.Ended) revert ITask.WrongPhase(phase);
        if (s.members[id].standing == Standing.Left) revert ITask.NotMember();

        if (id == s.round.evaluator || id == s.round.aggregator) {
            // A judge keeps its vote for as long as it can be slashed.
            s.members[id].leaving = true;
            emit ITask.LeaveRequested(id);
        } else {
            _depart(s, id);
        }
    }

    function resume(State storage s, uint32 id) public {
        Phase phase = s.round.phase;
        if (phase == Phase.Vote || phase == Phase.Ended) revert ITask.WrongPhase(phase);
        if (s.members[id].standing != Standing.Away) revert ITask.CannotResume();

        s.members[id].missStreak = 0;
        _activate(s, id);
        // It may now report too. Uncounted, its commit would close the phase on someone else.
        bool reporting = s.round.kind == Kind.Closing && phase == Phase.Commit;
        if (reporting && s.members[id].trains) ++s.round.due;
        emit ITask.Resumed(id);
    }

    /// @notice Ends a judge's term, and lets it go if it asked to leave.
    function relieve(State storage s, uint32 id) internal {
        if (id != 0 && s.members[id].leaving) _depart(s, id);
    }

    function recordMiss(State storage s, uint32 id) public {
        Member storage member = s.members[id];
        uint128 fine = 0;
        if (member.misses < MISSES_IN_ALL) {
            ++member.misses;
            ++member.missStreak;
            fine = uint128(Math.min(s.terms.stake / FINE_DIVISOR, member.stake));
        }
        emit ITask.DutyMissed(s.round.number, id, s.round.phase, fine);
        forfeit(s, id, fine);
        if (member.misses == MISSES_IN_ALL) bench(s, id, Standing.Benched);
        else if (member.missStreak >= MISSES_IN_A_ROW) bench(s, id, Standing.Away);
    }

    /// @notice Moves stake to the sink. Whoever keeps less than half is benched, so every active
    /// member has something to lose, and can cover a bond.
    function forfeit(State storage s, uint32 id, uint128 amount) public {
        s.members[id].stake -= uint112(amount); // never more than a stake
        s.ledger.forfeits += amount;
        if (2 * uint256(s.members[id].stake) < s.terms.stake) bench(s, id, Standing.Benched);
    }

    function bench(State storage s, uint32 id, Standing standing) public {
        // Standings are ordered from best to worst, and a bench never improves one.
        if (s.members[id].standing >= standing) return;
        _deactivate(s, id, standing);
        emit ITask.Benched(id, standing == Standing.Benched);
    }

    function canStart(State storage s) internal view returns (bool) {
        uint256 needed = s.terms.trainers == 0
            ? s.terms.quorum
            : s.terms.trainers + Math.min(2, s.dualCount);
        return s.activeCount >= s.terms.minMembers && s.sizes[EVALUATORS] >= 2
            && s.sizes[TRAINERS] >= needed;
    }

    function _depart(State storage s, uint32 id) private {
        _deactivate(s, id, Standing.Left);
        s.members[id].leaving = false;
        s.members[id].leftIn = s.round.number;
        emit ITask.Left(id);
    }

    function _activate(State storage s, uint32 id) private {
        Member storage member = s.members[id];
        member.standing = Standing.Active;
        ++s.activeCount;
        if (member.trains && member.verifies) ++s.dualCount;
        if (member.trains) Shuffle.add(s, TRAINERS, id);
        if (member.verifies) {
            Shuffle.add(s, EVALUATORS, id);
            Shuffle.add(s, AGGREGATORS, id);
        }
    }

    function _deactivate(State storage s, uint32 id, Standing standing) private {
        Member storage member = s.members[id];
        bool wasActive = member.standing == Standing.Active;
        member.standing = standing;
        if (!wasActive) return;
        --s.activeCount;
        if (member.trains && member.verifies) --s.dualCount;
        if (member.trains) Shuffle.remove(s, TRAINERS, id);
        if (member.verifies) {
            Shuffle.remove(s, EVALUATORS, id);
            Shuffle.remove(s, AGGREGATORS, id);
        }
    }

    /// @dev A leaf is an address, which may take any roles, or an address with its exact roles.
    function _isAllowed(State storage s, Application calldata application, bytes32[] calldata proof)
        private
        view
        returns (bool)
    {
        // A member that collected forfeits would want them.
        if (msg.sender == s.terms.sink || proof.length > MAX_PROOF_LENGTH) return false;
        bytes32 root = s.terms.allowList;
        if (root == 0) return true;
        // A leaf hashes 20 or 22 bytes and an inner node 64, so none can pose as another.
        bytes memory bound = abi.encodePacked(msg.sender, application.trains, application.verifies);
        return MerkleProof.verifyCalldata(proof, root, keccak256(abi.encodePacked(msg.sender)))
            || MerkleProof.verifyCalldata(proof, root, keccak256(bound));
    }
}
